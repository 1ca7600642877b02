"""Makes an ONNX Runtime GenAI folder with GenAI's own builder, which here learns Granite MoE too.

python -m zoo.genai CHECKPOINT FOLDER
"""

import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

from onnxruntime_genai.models import builder


class GraniteMoEModel(builder.GraniteModel):
    """Granite, with a MoE or QMoE in the place of each MLP. The router stays in float32."""

    def __init__(self, config: Any, *arguments: Any) -> None:
        super().__init__(config, *arguments)
        self.moe_intermediate_size = config.intermediate_size
        self.moe_attrs.update(
            activation_type="swiglu", swiglu_fusion=1, normalize_routing_weights=True
        )

    def make_layer(self, layer_id: int, layer: Any) -> None:
        layer.mlp = layer.block_sparse_moe
        super().make_layer(layer_id, layer)

    def make_mlp(self, layer_id: int, moe: Any, root_input: str) -> None:
        name = f"/model/layers.{layer_id}/moe"
        self.make_interleaved_swiglu_moe_preprocessing(layer_id, moe)
        moe.router.exclude_from_quantization = True
        scores = self.make_matmul(moe.router, f"{name}/router/MatMul", root_input)
        rows = f"/model/constants/INT64/{[-1, self.moe_attrs['num_experts']]}"
        self.make_reshape(
            f"{name}/router/Reshape",
            [f"{scores}/output_0", rows],
            dtype=self.io_dtype,
            shape=self.make_moe_router_shape(),
        )
        tensors = self.make_moe_expert_names(layer_id)
        inputs = {
            f"{role}{number}": tensors[f"{product}_{role}"]
            for number, product in enumerate(["gate_up", "down"], 1)
            for role in ("weight", "scales", "bias")
        }
        router_probs = f"{name}/router/Reshape/output_0"
        self.make_moe_op(name, root_input=root_input, router_probs=router_probs, **inputs)
        self.layernorm_attrs["skip_input"] = f"{name}/output_0"


def build(checkpoint: Path, folder: Path, precision: str = "int4", *options: str) -> None:
    """`options` are the builder's extra options, as KEY=VALUE."""
    with tempfile.TemporaryDirectory() as scratch:
        arguments = (None, str(checkpoint), str(folder), precision, "cpu", scratch)
        parsed = builder.parse_extra_options(*arguments, list(options))
        config, granite = parsed["hf_details"]["hf_config"], builder.GraniteModel
        if config.model_type == "granitemoe":
            config.architectures, granite = ["GraniteForCausalLM"], GraniteMoEModel
        with mock.patch.object(builder, "GraniteModel", granite):
            builder.create_model(*arguments, **parsed)


if __name__ == "__main__":
    build(*map(Path, sys.argv[1:]))
