"""The decorators, and what can be done with a script: call, export and compile it."""
