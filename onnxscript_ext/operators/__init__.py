"""What ONNX's operators are: their schemas, dtypes, attributes, versions and traits."""
