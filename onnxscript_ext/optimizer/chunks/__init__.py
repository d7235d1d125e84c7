"""Running a Scan whose state is a matrix in chunks of steps, as matrix products."""
