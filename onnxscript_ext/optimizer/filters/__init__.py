"""Solving groups of a Scan's states: those that read no input, and those that are linear."""
