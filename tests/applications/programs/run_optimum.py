"""Generates text, with and without IOBinding. The first run exports the model to the folder."""

import os
import sys

from common import report
from optimum.onnxruntime import ORTModelForCausalLM
from transformers import AutoTokenizer

NAME = "distilbert/distilgpt2"

folder = sys.argv[1]
if not os.path.exists(folder):
    ORTModelForCausalLM.from_pretrained(NAME, export=True).save_pretrained(folder)

prompt = AutoTokenizer.from_pretrained(NAME)("The roof of the temple", return_tensors="pt")
model = ORTModelForCausalLM.from_pretrained(folder)
tokens = []
for model.use_io_binding in False, True:
    tokens += model.generate(**prompt, max_new_tokens=12, do_sample=False).tolist()
report(tokens=tokens)
