"""What Python's operators, subscripts and attributes do on a tensor."""
