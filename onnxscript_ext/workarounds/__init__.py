"""The patterns that onnxruntime gets wrong or cannot load, and what is written in their place.

To add one, write a function in a module such as `fusions`, list it in `driver`, and give it a case
in tests/workarounds that fails in a default session without it.
"""
