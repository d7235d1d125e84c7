"""Bringing a loop into the one form that the later rewrites expect."""
