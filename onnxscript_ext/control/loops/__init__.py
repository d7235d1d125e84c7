"""Tracing a loop's body until its state settles, and making a Scan or Loop of it."""
