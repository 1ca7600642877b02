"""What applications need of ONNX Runtime's tools to run a model, where those are not installed."""
