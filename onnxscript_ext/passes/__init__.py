"""Rewriting models: `simplify`, `optimize`, and `verify` to check either."""
