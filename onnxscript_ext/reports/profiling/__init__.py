"""`profile`: what a model costs, counted and timed."""
