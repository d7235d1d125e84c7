"""Turning a Loop into a Scan, which the optimiser and other transforms build on."""
