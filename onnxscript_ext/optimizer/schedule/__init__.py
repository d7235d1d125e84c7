"""The ways to compute a Scan, and the choice among them."""
