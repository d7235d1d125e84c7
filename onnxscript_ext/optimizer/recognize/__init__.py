"""Finding out what a loop's body computes, however it is written."""
