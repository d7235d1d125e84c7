"""What is known of the runtimes that models are made for.

A runtime is one `Target`, in a file of ``runtimes/``. The optimiser asks it what it may write, and
`driver` then applies its lowerings and refuses what it lacks.
"""
