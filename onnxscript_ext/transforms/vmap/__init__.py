"""Running an operator on a whole batch of samples at once."""
