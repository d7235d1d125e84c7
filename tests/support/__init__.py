"""The helpers that tests of several packages share. docs/testing.md lists them."""
