"""Running models in onnxruntime, which no other package imports."""
