from common import SENTENCES, report
from sentence_transformers import SentenceTransformer

model = SentenceTransformer(
    "Xenova/all-MiniLM-L6-v2", backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"}
)
report(vectors=model.encode(SENTENCES))
