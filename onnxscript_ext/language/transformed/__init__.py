"""Functions of functions, such as `grad`: the public faces of the transforms."""
