"""What is known of the runtimes that models are made for."""
