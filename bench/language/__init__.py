"""Real language models, against llama.cpp and ONNX Runtime GenAI."""
