"""Running a function, or one operator, on a whole batch of samples at once.

`mapping` traces the function for one sample, and `batcher` interprets that graph on the `values` of
all samples. It gives each node to the first of these that takes it:

- `branches` and `loops`, for If, Scan and Loop;
- `merged`, which keeps the samples inside the batch axis that the function has already;
- `rules`, which the optimiser uses too, to take work out of a loop;
- `fallback`, which runs any node in a Scan over the samples.
"""
