"""Rewriting a function so that its control flow and calls come to us."""
