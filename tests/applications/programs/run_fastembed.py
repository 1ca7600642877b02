from common import SENTENCES, report
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from huggingface_hub import snapshot_download

NAME = "Xenova/all-MiniLM-L6-v2"

folder = snapshot_download(NAME, allow_patterns=["*.json", "onnx/model.onnx"])
TextEmbedding.add_custom_model(NAME, PoolingType.MEAN, True, ModelSource(hf=NAME), dim=384)
report(vectors=list(TextEmbedding(NAME, specific_model_path=folder).embed(SENTENCES)))
