"""Building a typed model node by node. Knows ONNX, and nothing of Python source."""
