"""Builds a workload in PyTorch and exports it as ONNX, with dynamic batch and sequence axes."""

import tempfile
from pathlib import Path

import onnx
import torch
import transformers

from bench.workloads import TOKEN_INPUTS, Workload

OUTPUT = "last_hidden_state"


class Encoder(torch.nn.Module):
    """BERT with tensors for arguments and result, as the exporters want."""

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        config = transformers.BertConfig(**workload.config, attn_implementation=workload.attention)
        self.bert = transformers.BertModel(config, add_pooling_layer=False)

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, token_type_ids: torch.Tensor
    ) -> torch.Tensor:
        return self.bert(input_ids, attention_mask, token_type_ids).last_hidden_state


@torch.no_grad()
def randomize(model: torch.nn.Module) -> None:
    """Seeds every weight. Biases of zero and scales of one would be folded by the exporter."""
    generator = torch.Generator().manual_seed(0)
    for module in model.modules():
        for name, weight in module.named_parameters(recurse=False):
            is_scale = isinstance(module, torch.nn.LayerNorm) and name == "weight"
            # Matrices keep the variance of their input, so that attention is far from uniform.
            spread = weight.shape[-1] ** -0.5 if weight.ndim > 1 else 0.1
            weight.normal_(1.0 if is_scale else 0.0, spread, generator=generator)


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
    model = Encoder(workload).eval()
    randomize(model)
    example = tuple(torch.from_numpy(feed) for feed in workload.feeds(3, 7).values())
    axes = {0: "batch", 1: "sequence"}
    torch.onnx.export(
        model,
        example,
        path,
        input_names=list(TOKEN_INPUTS),
        output_names=[OUTPUT],
        opset_version=workload.opset,
        dynamo=workload.dynamo,
        dynamic_shapes=dict.fromkeys(TOKEN_INPUTS, axes) if workload.dynamo else None,
        dynamic_axes=None if workload.dynamo else dict.fromkeys((*TOKEN_INPUTS, OUTPUT), axes),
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
