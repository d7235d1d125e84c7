"""Functions and arrays that come from other libraries."""
