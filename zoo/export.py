"""Exports a workload as ONNX, with dynamic axes."""

from pathlib import Path

import onnx

from zoo.architectures import PAST, Workload


class ExportError(RuntimeError):
    """The exporter wrote a file that does not compute the workload."""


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
    import torch  # slow to load, and the quantiser does without it

    from zoo.networks import build

    feeds = workload.example()
    axes = {name: workload.dynamic_axes(name) for name in (*feeds, *workload.outputs)}
    torch.onnx.export(
        build(workload),
        tuple(map(torch.from_numpy, feeds.values())),
        path,
        input_names=list(feeds),
        output_names=workload.outputs,
        opset_version=workload.opset,
        dynamo=workload.dynamo,
        dynamic_shapes=(tuple(axes[name] for name in feeds),) if workload.dynamo else None,
        dynamic_axes=None if workload.dynamo else axes,
        external_data=False,
        verbose=False,
    )


def run_quantizer(source: Workload, path: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(source.cached_export(), path)


def names_read(node: onnx.NodeProto) -> set[str]:
    inner = [each for attribute in node.attribute for each in attribute.g.node]
    return set(node.input).union(*map(names_read, inner))


def check_cache_is_read(workload: Workload, graph: onnx.GraphProto) -> None:
    """A model that is not handed its cache still exports, and then forgets all earlier tokens."""
    needed = {graph.output[0].name}
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed |= names_read(node)
    for name in workload.example():
        if name.startswith(PAST) and name not in needed:
            raise ExportError(
                f"the export of {workload.name} ignores its input {name}; "
                "try the version of transformers in requirements/versions.txt"
            )


def export(workload: Workload, path: Path) -> None:
    if workload.quantized_from:
        run_quantizer(workload.quantized_from, path)
    else:
        run_exporter(workload, path)
    model = onnx.load(path)
    check_cache_is_read(workload, model.graph)
    strip_metadata(model.graph)
    onnx.save(model, path)
