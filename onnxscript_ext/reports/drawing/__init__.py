"""`draw`: a picture of a model."""
