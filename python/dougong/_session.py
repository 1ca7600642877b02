"""InferenceSession: a compiled model."""

import ctypes
import difflib
import itertools
import json
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from . import _arrays, _containers
from ._arrays import Array
from ._dtypes import BY_CODE, DType
from ._library import (
    Description,
    Error,
    Handle,
    TensorInfo,
    Warning,
    call,
    call_for_text,
    decode,
    encode,
    encode_path,
    lib,
)
from ._options import Path, make_options
from ._ort import errors
from ._ort.environment import Provider, process_options, warn_of_other_providers
from ._ort.metadata import ModelMetadata, NodeArg
from ._ort.optimized import save_optimized
from ._ort.session import Session
from ._ort.settings import GraphOptimizationLevel, RunOptions, SessionOptions
from ._signals import interruptibly

Model = Path | bytes | bytearray | memoryview
_OWN_KEYWORDS = ("target", "threads", "optimize", "passes", "disable", "dims", "options")


class _Port:
    """What a run needs to know of an input or output, worked out once."""

    def __init__(self, kind: str, name: str, dtype: DType | None) -> None:
        self.what = f'{kind} "{name}"'
        self.dtype = dtype
        is_container = isinstance(dtype, _containers.Container)
        self.to_input: Any = _containers.to_input if is_container else _arrays.to_input
        self._name = ctypes.create_string_buffer(encode(name, f"the name of an {kind}"))
        self.name_address = ctypes.addressof(self._name)
        self.request = _arrays.request(self.name_address)


class _Ports(dict[str, _Port]):
    """A model's inputs or outputs, by name."""

    def __init__(self, kind: str, infos: Iterable[TensorInfo]) -> None:
        self._kind = kind
        for info in infos:
            name = decode(info.name)
            self[name] = _Port(kind, name, _containers.declared_dtype(info))

    def __missing__(self, name: str) -> _Port:
        # The library refuses an unknown name, and suggests the nearest.
        return _Port(self._kind, name, None)


def _node_arg(info: TensorInfo) -> NodeArg:
    if isinstance(declared := _containers.declared_dtype(info), _containers.Container):
        return NodeArg(decode(info.name), declared.onnx_name, [])
    shape: list[int | str | None] = []
    for axis in range(info.rank):
        size, name = info.dims[axis], info.dim_names[axis] or info.placeholders[axis]
        shape.append(size if size >= 0 else decode(name) if name else None)
    onnx_name = BY_CODE[info.dtype].onnx_name if info.dtype in BY_CODE else "undefined"
    return NodeArg(decode(info.name), f"tensor({onnx_name})", shape)


def _check_keywords(others: Iterable[str]) -> None:
    """A misspelling of one of Dougong's own is refused."""
    for name in others:
        for meant in difflib.get_close_matches(name, _OWN_KEYWORDS, n=1, cutoff=0.8):
            raise errors.WrongType(f'there is no keyword "{name}"; did you mean "{meant}"?')


class InferenceSession(Session):
    """A compiled model. Several threads may run one session at once.

    Args:
        path_or_bytes: An ONNX file, or its content.
        sess_options, providers, provider_options: As in ONNX Runtime.
        target: Whose rules apply: a family, a chip, or a JSON file. Runs are on the CPU.
        threads: How many threads a run uses. By default, one for each available core.
        optimize: False skips every pass.
        passes: Run only these passes.
        disable: Skip these passes.
        dims: Sizes for named dims of the inputs. The session then refuses other sizes.
        options: Further options by key, such as `{"kernels": "reference"}`.

    Other keywords have no effect. ONNX Runtime takes any, and programs pass it their own.
    """

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        target: Path = "host",
        threads: int | None = None,
        optimize: bool = True,
        passes: Iterable[str] | None = None,
        disable: Iterable[str] = (),
        dims: Mapping[str, int] | None = None,
        options: Mapping[str, str | float] | None = None,
        **ignored: Any,
    ) -> None:
        ort = sess_options or SessionOptions()
        if not isinstance(ort, SessionOptions):
            raise errors.WrongType(
                f"sess_options must be a dougong.SessionOptions, not {type(ort)}"
            )
        _check_keywords(ignored)
        super().__init__(path_or_bytes, ort)
        level = ort.graph_optimization_level
        try:
            c_options = make_options(
                target=target,
                threads=ort._threads() if threads is None else threads,
                optimize=optimize and level != GraphOptimizationLevel.ORT_DISABLE_ALL,
                passes=passes,
                disable=disable,
                dims=dims or {},
                options={**process_options(), **ort._own_options(), **(options or {})},
            )
            borrowed = ort._override(c_options, dims or {})
            self._handle = self._open(path_or_bytes, c_options)
            del borrowed
        except Error as error:
            raise errors.of_load(error) from None
        self._input_ports = _Ports("input", self._infos(lib.dg_session_input))
        self._output_ports = _Ports("output", self._infos(lib.dg_session_output))
        self._input_names = list(self._input_ports)
        self._output_names = [output.name for output in self.get_outputs()]

        warn_of_other_providers(providers)
        for text in self._listed(lib.dg_session_warning):
            warnings.warn(text.decode(), Warning, stacklevel=2)
        if ort.optimized_model_filepath:
            save_optimized(partial(InferenceSession, dims=dims), path_or_bytes, ort)
        self._start_profiling()

    def run(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
        *,
        out: Mapping[str, Array] | None = None,
    ) -> list[Array]:
        """Returns the named outputs, or all of them for None.

        An input is a list, or anything with `__array__` or `__dlpack__`.
        An output that `out` names is written into that array, of the result's dtype and shape.
        An input is written only if `out` has it too, which updates a KV cache in place.
        """
        if isinstance(output_names, str):
            raise errors.WrongType(
                f"output_names must be a list, such as [{output_names!r}], or None"
            )
        if not hasattr(input_feed, "items"):
            raise errors.WrongType(
                f"input_feed must map names to arrays, but is {type(input_feed)}"
            )
        wanted = list(output_names or self._output_names)
        names = list(dict.fromkeys(wanted))
        try:
            results = self._run(names, input_feed, out or {}, run_options)
        except Error as error:
            raise errors.of_run(error) from None
        if names == wanted:
            return results
        by_name = dict(zip(names, results, strict=True))
        return [by_name[name] for name in wanted]

    def report(self) -> dict[str, Any]:
        """What each pass did and why, as `dougong explain --json` gives it."""
        return self._describe(Description.REPORT_JSON)

    def save(self, path: Path) -> None:
        """Writes the rewritten graph as ONNX, as `dougong compile` does."""
        call(lib.dg_session_save, self._handle, encode_path(path))

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that must be fed."""
        infos = self._infos(lib.dg_session_input)
        return [_node_arg(info) for info in infos if not info.has_default]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default."""
        return [_node_arg(info) for info in self._infos(lib.dg_session_input) if info.has_default]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self._infos(lib.dg_session_output)]

    def get_modelmeta(self) -> ModelMetadata:
        model = self._describe(Description.MODEL_JSON)
        return ModelMetadata(
            producer_name=model["producer_name"],
            graph_name=model["graph_name"],
            domain=model["domain"],
            description=model["description"],
            version=model["version"],
            custom_metadata_map=model["metadata"],
            graph_description=model["graph_description"],
        )

    def _open(self, model: Model, options: Handle) -> Handle:
        pointer = ctypes.c_void_p()
        handle = Handle(pointer, lib.dg_session_free)
        if isinstance(model, bytes | bytearray | memoryview):
            content = bytes(model)
            opening = partial(call, lib.dg_session_open_bytes, content, len(content))
        elif isinstance(model, str | os.PathLike):
            opening = partial(call, lib.dg_session_open, encode_path(model))
        else:
            raise errors.WrongType(
                f"a model must be a path or its serialized bytes, not {type(model).__name__}"
            )

        def open_with(report: Any) -> None:
            lib.dg_options_set_progress(options, report, None)
            opening(options, pointer)

        settings = self._sess_options
        if settings._is_cancelled:
            raise errors.ModelLoadCanceled("loading was cancelled")
        interruptibly(open_with, lambda: settings._is_cancelled)
        return handle

    def _run(
        self,
        names: list[str],
        input_feed: Mapping[str, Any],
        out: Mapping[str, Array],
        run_options: RunOptions | None,
    ) -> list[Array]:
        arrays, outputs, destinations, _in_use, _ports = self._records(names, input_feed, out)
        self._call_run(arrays, run_options)
        return [
            destinations[index].finish() if index in destinations else _containers.adopt(fields)
            for index, fields in enumerate(_arrays.RECORD.iter_unpack(outputs))
        ]

    def _repeater(
        self, input_feed: Mapping[str, Any], out: Mapping[str, Array]
    ) -> Callable[[RunOptions | None], None] | None:
        """Repeats a run that has succeeded, if the library uses all its arrays where they lie."""
        arrays, _, destinations, in_use, _ = self._records(list(out), input_feed, out)
        given = [*input_feed.values(), *out.values()]
        used = in_use + [into.stored for into in destinations.values()]
        if any(x is not y or x.dtype == bool for x, y in zip(used, given, strict=True)):
            return None

        def repeat(run_options: RunOptions | None) -> None:
            try:
                self._call_run(arrays, run_options)
            except Error as error:
                raise errors.of_run(error) from None

        return repeat

    def _records(
        self, names: list[str], input_feed: Mapping[str, Any], out: Mapping[str, Array]
    ) -> tuple[tuple[Any, ...], bytearray, dict[int, _arrays.Destination], list[Array], object]:
        # The records hold bare addresses. `ports` and `in_use` keep what they point to alive.
        ports = [self._output_ports[name] for name in names]
        requests = [port.request for port in ports]
        in_use: list[Array] = []

        inputs = []
        for name, value in input_feed.items():
            port = self._input_ports[name]
            dtype, shape, stored = port.to_input(value, port.dtype, port.what)
            inputs.append(_arrays.record(port.name_address, dtype, shape, stored))
            ports.append(port)
            in_use.append(stored)

        destinations = self._destinations(names, out, in_use) if out else {}
        for index, into in destinations.items():
            requests[index] = _arrays.record(
                ports[index].name_address, into.dtype, into.array.shape, into.stored
            )

        outputs = bytearray().join(requests)
        arrays = b"".join(inputs), len(inputs), _arrays.pointer_to(outputs), len(names)
        return arrays, outputs, destinations, in_use, ports

    def _call_run(self, arrays: tuple[Any, ...], run_options: RunOptions | None) -> None:
        profiler = self._profiler

        def run(report: Any) -> None:
            if not profiler:
                return call(lib.dg_session_run_with_progress, self._handle, *arrays, report, None)
            start = profiler.now()
            trace = call_for_text(lib.dg_session_run_traced, self._handle, *arrays, report, None)
            profiler.add_run(start, trace)

        if not run_options:
            return interruptibly(run)
        if run_options.terminate:
            raise errors.Fail(errors.TERMINATED)
        interruptibly(run, lambda: run_options.terminate)

    def _destinations(
        self, names: list[str], out: Mapping[str, Array], inputs: list[Array]
    ) -> dict[int, _arrays.Destination]:
        """By their places among `names`."""
        places = {name: index for index, name in enumerate(names)}
        found = {}
        for name, array in out.items():
            if name not in places:
                raise Error(f'out has "{name}", which is not among the requested outputs {names}')
            declared = self._output_ports[name].dtype
            found[places[name]] = _arrays.Destination(array, declared, f'out["{name}"]')
        _arrays.separate(found.values(), inputs)
        return found

    def _listed(self, item_at: Callable[..., Any]) -> list[Any]:
        """What a function of the library gives for each index, until it gives NULL."""
        items = (item_at(self._handle, index) for index in itertools.count())
        return list(itertools.takewhile(bool, items))

    def _infos(self, info_at: Callable[..., Any]) -> list[TensorInfo]:
        return [pointer.contents for pointer in self._listed(info_at)]

    def _describe(self, what: Description) -> dict[str, Any]:
        text = call_for_text(lib.dg_session_describe, self._handle, what)
        description: dict[str, Any] = json.loads(text)
        return description
