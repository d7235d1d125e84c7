"""What is known of the elements of small tensors, such as shapes and conditions."""
