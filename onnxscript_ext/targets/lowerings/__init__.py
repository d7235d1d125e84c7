"""Rewrites that keep a model's meaning, and avoid a construct that some runtime cannot take."""
