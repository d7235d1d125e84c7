"""The shape rules of If, Loop, Scan and calls of local functions."""
