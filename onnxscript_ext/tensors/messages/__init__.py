"""Errors and warnings that point at the user's line."""
