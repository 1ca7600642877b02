"""Builds a workload in PyTorch and exports it as ONNX, with dynamic batch and sequence axes."""

import tempfile
from pathlib import Path

import onnx
import torch
import transformers

from bench.workloads import Workload


class Encoder(torch.nn.Module):
    """BERT with tensors for arguments and result, as the exporters want."""

    output = "last_hidden_state"

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        config = transformers.BertConfig(**workload.config, attn_implementation=workload.attention)
        self.bert = transformers.BertModel(config, add_pooling_layer=False)

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, token_type_ids: torch.Tensor
    ) -> torch.Tensor:
        return self.bert(input_ids, attention_mask, token_type_ids).last_hidden_state


class Decoder(torch.nn.Module):
    """A language model, likewise."""

    output = "logits"

    def __init__(self, workload: Workload, experts: str) -> None:
        super().__init__()
        config = transformers.AutoConfig.for_model(workload.family, **workload.config)
        self.decoder = transformers.AutoModelForCausalLM.from_config(
            config, attn_implementation=workload.attention, experts_implementation=experts
        )

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.decoder(input_ids, attention_mask, use_cache=False).logits


@torch.no_grad()
def randomize(model: torch.nn.Module) -> None:
    """Seeds every weight. Biases of zero and scales of one would be folded by the exporter."""
    generator = torch.Generator().manual_seed(0)
    for module in model.modules():
        for name, weight in module.named_parameters(recurse=False):
            is_scale = type(module).__name__.endswith("Norm") and name == "weight"
            # Matrices keep the variance of their input, so that attention is far from uniform.
            spread = weight.shape[-1] ** -0.5 if weight.ndim > 1 else 0.1
            weight.normal_(1.0 if is_scale else 0.0, spread, generator=generator)


def build(workload: Workload, experts: str = "batched_mm") -> Encoder | Decoder:
    """Of the ways in which `transformers` computes experts, only the default here exports."""
    model = Encoder(workload) if workload.is_encoder else Decoder(workload, experts)
    randomize(model)
    return model.eval()


def strip_metadata(graph: onnx.GraphProto) -> None:
    """Drops the exporters' notes, which hold stack traces and local paths."""
    for part in (
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        part.ClearField("doc_string")
        part.ClearField("metadata_props")


def run_exporter(workload: Workload, path: Path) -> None:
    model = build(workload)
    feeds = workload.feeds(3, 7)
    axes = {0: "batch", 1: "sequence"}
    torch.onnx.export(
        model,
        tuple(map(torch.from_numpy, feeds.values())),
        path,
        input_names=list(feeds),
        output_names=[model.output],
        opset_version=workload.opset,
        dynamo=workload.dynamo,
        dynamic_shapes=dict.fromkeys(feeds, axes) if workload.dynamo else None,
        dynamic_axes=None if workload.dynamo else dict.fromkeys((*feeds, model.output), axes),
        external_data=False,
        verbose=False,
    )


def export(workload: Workload, path: Path) -> None:
    """Writes `path` whole or not at all, so that an interrupted export is never cached."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder) / path.name
        run_exporter(workload, draft)
        model = onnx.load(draft)
        strip_metadata(model.graph)
        onnx.save(model, draft)
        draft.replace(path)
