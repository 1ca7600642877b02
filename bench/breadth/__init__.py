"""The breadth benchmark: every operator, in its common forms, beside ONNX Runtime."""
