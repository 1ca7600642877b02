"""Optimises MiniLM with ONNX Runtime's tool, unless the file exists, and runs the result."""

import os
import sys

import numpy as np
import onnx
import onnxruntime
from common import SENTENCES, report
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

NAME = "Xenova/all-MiniLM-L6-v2"

path = sys.argv[1]
if not os.path.exists(path):
    from onnxruntime.transformers.optimizer import optimize_model

    optimized = optimize_model(hf_hub_download(NAME, "onnx/model.onnx"), "bert", 12, 384)
    optimized.save_model_to_file(path)

tokenizer = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))
tokenizer.enable_padding()
texts = tokenizer.encode_batch(SENTENCES)
ids, mask = (
    np.array([text.ids for text in texts]),
    np.array([text.attention_mask for text in texts]),
)
feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
(states,) = onnxruntime.InferenceSession(path).run(None, feeds)
report(states=states[mask == 1], operators=sorted({n.op_type for n in onnx.load(path).graph.node}))
