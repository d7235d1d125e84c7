"""`verify`: running models, comparing values, and explaining a difference."""
