"""ONNX Runtime's Python API. `dougong` and the stand-in `onnxruntime` both export these names."""
