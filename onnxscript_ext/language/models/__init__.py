"""Existing models as scripts."""
