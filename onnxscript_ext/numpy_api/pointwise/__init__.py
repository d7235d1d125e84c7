"""The functions that compute each element of their result by itself."""
