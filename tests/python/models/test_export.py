"""A decoder's export that ignores its cache is refused, and never kept."""

import onnx
import pytest

from helpers.support import fixture_path
from zoo import export
from zoo.architectures import PAST, Decoder
from zoo.workloads import ARCHITECTURE_FIXTURES

DECODERS = [one for one in ARCHITECTURE_FIXTURES if isinstance(one, Decoder)]


@pytest.mark.parametrize("workload", DECODERS, ids=lambda workload: workload.name)
def test_only_an_export_that_reads_its_cache_is_kept(workload, tmp_path, monkeypatch):
    model = onnx.load(fixture_path(workload.name))
    monkeypatch.setenv("DOUGONG_MODELS", str(tmp_path))
    monkeypatch.setattr(export, "run_exporter", lambda _, path: onnx.save(model, path))
    workload.cached_export().unlink()

    for node in model.graph.node:
        node.input[:] = [name.replace(f"{PAST}1.", f"{PAST}0.") for name in node.input]
    with pytest.raises(export.ExportError, match=f"ignores its input {PAST}1"):
        workload.cached_export()
    assert not list(tmp_path.iterdir())
