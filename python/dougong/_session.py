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

import numpy as np

from . import _arrays, _containers, _native, _ranks
from ._arrays import Array
from ._dtypes import BY_CODE
from ._library import (
    Description,
    Error,
    Handle,
    TensorInfo,
    Warning,
    call,
    call_for_text,
    decode,
    encode_path,
    lib,
)
from ._options import Path, make_options
from ._ort import errors
from ._ort.environment import Provider, process_options, warn_of_other_providers
from ._ort.metadata import ModelMetadata, NodeArg
from ._ort.session import Session
from ._ort.settings import GraphOptimizationLevel, RunOptions, SessionOptions
from ._ports import Ports

Model = Path | bytes | bytearray | memoryview
# Not every key of `options`: programs pass keywords of their own, such as `seed` and `cache`.
_KEYS_MISTAKEN_FOR_KEYWORDS = ("quantize", "precision", "skip_padding", "pass_file", "mesh")


def _node_arg(info: TensorInfo) -> NodeArg:
    if isinstance(declared := _containers.declared_dtype(info), _containers.Container):
        return NodeArg(decode(info.name), declared.onnx_name, [])
    shape: list[int | str | None] = []
    for axis in range(info.rank):
        size, name = info.dims[axis], info.dim_names[axis] or info.placeholders[axis]
        shape.append(size if size >= 0 else decode(name) if name else None)
    onnx_name = BY_CODE[info.dtype].onnx_name if info.dtype in BY_CODE else "undefined"
    return NodeArg(decode(info.name), f"tensor({onnx_name})", shape)


def _as_dict(input_feed: Mapping[str, Any]) -> dict[str, Any]:
    if not hasattr(input_feed, "items"):
        raise errors.WrongType(f"input_feed must map names to arrays, but is {type(input_feed)}")
    return dict(input_feed.items())


def _check_keywords(others: Iterable[str]) -> None:
    """A misspelling of one of Dougong's own is refused, and so is a key of `options`."""
    own = InferenceSession.__init__.__kwdefaults__ or ()
    for name in others:
        if name in _KEYS_MISTAKEN_FOR_KEYWORDS:
            raise errors.WrongType(f'"{name}" is no keyword; pass options={{"{name}": ...}}')
        for meant in difflib.get_close_matches(name, own, n=1, cutoff=0.8):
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
        options: Mapping[str, Path | float] | None = None,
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
            options = {**process_options(), **ort._own_options(), **(options or {})}
            c_options = make_options(
                target=target,
                threads=ort._threads() if threads is None else threads,
                optimize=optimize and level != GraphOptimizationLevel.ORT_DISABLE_ALL,
                passes=passes,
                disable=disable,
                dims=dims or {},
                options=options,
            )
            borrowed = ort._override(c_options, dims or {})
            self._handle = self._open(path_or_bytes, c_options)
        except Error as error:
            raise errors.of_load(error) from None
        self._address: Any = self._handle._as_parameter_.value
        self._input_ports = Ports("input", self._infos(lib.dg_session_input))
        self._output_ports = Ports("output", self._infos(lib.dg_session_output))
        self._input_names = list(self._input_ports)
        self._output_names = [output.name for output in self.get_outputs()]
        self._all_outputs = dict.fromkeys(self._output_names)

        warn_of_other_providers(providers)
        for text in self._listed(lib.dg_session_warning):
            _ranks.warn(text.decode(), is_on_ranks="mesh" in options, stacklevel=2)
        if ort.optimized_model_filepath:
            self._save_portable(path_or_bytes, c_options, ort.optimized_model_filepath)
        del borrowed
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
        if output_names is None:
            wanted, outputs = self._output_names, self._all_outputs
        elif isinstance(output_names, str):
            raise errors.WrongType(
                f"output_names must be a list, such as [{output_names!r}], or None"
            )
        else:
            wanted = [*(output_names or self._output_names)]
            outputs = {}
            for name in wanted:  # twice as fast as dict.fromkeys
                outputs[name] = None
        if type(input_feed) is not dict:
            input_feed = _as_dict(input_feed)

        if out:
            results = self._runner(input_feed, outputs, out)(run_options)
        else:
            results = self._run(input_feed, outputs, run_options)
        if len(results) == len(wanted):
            return results
        return list(map(dict(zip(outputs, results, strict=True)).__getitem__, wanted))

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
        self._load(model, lib.dg_session_open, lib.dg_session_open_bytes, options, pointer)
        return handle

    def _save_portable(self, model: Model, options: Handle, path: Path) -> None:
        name = os.fsdecode(path)
        if name.endswith(".ort"):
            message = f'"{name}" is written as ONNX, which ONNX Runtime does not load as ".ort"'
            warnings.warn(message, Warning, stacklevel=3)
        try:
            self._load(
                model, lib.dg_save_portable, lib.dg_save_portable_bytes, options, encode_path(name)
            )
        except Error as error:
            raise errors.of_saving(error) from None

    def _load(
        self, model: Model, of_file: Any, of_bytes: Any, options: Handle, destination: Any
    ) -> None:
        """Gives the model to one of two functions, which Ctrl-C or a cancellation may stop."""
        if isinstance(model, bytes | bytearray | memoryview):
            content = bytes(model)
            loading = partial(call, of_bytes, content, len(content))
        elif isinstance(model, str | os.PathLike):
            loading = partial(call, of_file, encode_path(model))
        else:
            raise errors.WrongType(
                f"a model must be a path or its serialized bytes, not {type(model).__name__}"
            )

        def load_with(*listener: int) -> None:
            lib.dg_options_set_progress(options, *listener)
            loading(options, destination)

        settings = self._sess_options
        if settings._is_cancelled:
            raise errors.ModelLoadCanceled("loading was cancelled")
        _native.interruptibly(load_with, lambda: settings._is_cancelled)

    def _run(
        self, inputs: dict[str, Any], outputs: dict[str, Any], run_options: RunOptions | None
    ) -> list[Any]:
        if run_options and run_options.terminate:
            raise errors.Fail(errors.TERMINATED)
        try:
            return _native.run(
                self._address,
                self._input_ports,
                inputs,
                self._output_ports,
                outputs,
                run_options._is_terminated if run_options else None,
                partial(self._profiler.add_run, self._profiler.now()) if self._profiler else None,
            )
        except Error as error:
            raise errors.of_run(error) from None

    def _runner(
        self, inputs: dict[str, Any], outputs: dict[str, Any], out: Mapping[str, Array]
    ) -> Callable[[RunOptions | None], list[Any]]:
        is_direct = not out or (
            all(name in outputs and self._output_ports[name].is_plain(out[name]) for name in out)
            and all(type(x) is np.ndarray and x.flags.c_contiguous for x in inputs.values())
            and not _arrays.overlapping(out.values(), inputs.values())
        )
        if is_direct:
            return partial(self._run, inputs, {**outputs, **out})
        return partial(self._run_through_copies, inputs, outputs, out)

    def _run_through_copies(
        self,
        inputs: dict[str, Any],
        outputs: dict[str, Any],
        out: Mapping[str, Array],
        run_options: RunOptions | None,
    ) -> list[Any]:
        try:
            destinations = {name: self._destination(name, out[name], outputs) for name in out}
            inputs = {name: self._input_ports[name].convert(x) for name, x in inputs.items()}
        except Error as error:
            raise errors.of_run(error) from None
        _arrays.separate([*destinations.values()], [x.stored for x in inputs.values()])
        given = {name: into.describe() for name, into in destinations.items()}
        results = self._run(inputs, outputs | given, run_options)
        return [
            destinations[name].finish() if name in destinations else result
            for name, result in zip(outputs, results, strict=True)
        ]

    def _destination(self, name: str, array: Array, outputs: dict[str, Any]) -> _arrays.Destination:
        if name not in outputs:
            raise Error(f'out has "{name}", which is not among the requested outputs {[*outputs]}')
        return _arrays.Destination(array, self._output_ports[name].dtype, f'out["{name}"]')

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
