"""The methods of ONNX Runtime's session that need no more than `run` and the model's ports."""

import abc
import functools
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from .._arrays import Array
from .._library import Error
from .absent import absent, ignored
from .binding import IOBinding
from .devices import OrtMemoryInfo
from .environment import CPU_PROVIDER, Provider, get_available_providers, warn_of_other_providers
from .errors import RuntimeFail, recast
from .metadata import ModelMetadata, NodeArg
from .profiler import Profiler
from .settings import RunOptions, SessionOptions
from .values import OrtValue


@functools.cache
def _executor(pid: int) -> ThreadPoolExecutor:
    """A forked child needs threads of its own."""
    return ThreadPoolExecutor(thread_name_prefix="dougong")


class Session(abc.ABC):
    _input_names: list[str]
    _output_names: list[str]

    def __init__(self, model: Any, sess_options: SessionOptions) -> None:
        # These private names, and the properties below, are ONNX Runtime's. Optimum reads them.
        self._model_path = os.fspath(model) if isinstance(model, str | os.PathLike) else None
        self._model_bytes = None  # which it keeps only to load the model again
        self._sess_options = sess_options
        self._providers = self.get_providers()
        self._provider_options = self.get_provider_options()

        self._profiler: Profiler | None = None
        self._profiling_start_time_ns = time.time_ns() if sess_options.enable_profiling else 0

    def _start_profiling(self) -> None:
        """Once the model has loaded, so that a failure leaves no file."""
        if self._sess_options.enable_profiling:
            prefix = self._sess_options.profile_file_prefix
            self._profiler = Profiler(prefix, self._profiling_start_time_ns)

    @abc.abstractmethod
    def run(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
        *,
        out: Mapping[str, Array] | None = None,
    ) -> list[Array]: ...

    @abc.abstractmethod
    def _runner(
        self, inputs: dict[str, Any], outputs: dict[str, Any], out: Mapping[str, Array]
    ) -> Callable[[RunOptions | None], list[Any]]:
        """What runs the model on these arrays, as often as it is called."""

    @abc.abstractmethod
    def get_inputs(self) -> list[NodeArg]: ...

    @abc.abstractmethod
    def get_outputs(self) -> list[NodeArg]: ...

    @abc.abstractmethod
    def get_modelmeta(self) -> ModelMetadata: ...

    _inputs_meta = functools.cached_property(lambda self: self.get_inputs())
    _outputs_meta = functools.cached_property(lambda self: self.get_outputs())
    _model_meta = functools.cached_property(lambda self: self.get_modelmeta())

    def run_with_ort_values(
        self,
        output_names: Iterable[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feeds = {name: value.content for name, value in input_dict_ort_values.items()}
        return [OrtValue(result) for result in self.run(output_names, feeds, run_options)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        try:
            iobinding._run_on(self, run_options)
        except Error as error:
            raise recast(error, RuntimeFail) from None

    def run_async(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Returns at once. Another thread calls `callback(results, user_data, error_message)`."""
        feeds = dict(input_feed)

        def work() -> None:
            try:
                results, message = self.run(output_names, feeds, run_options), ""
            except Error as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        # Asking for the result logs what the callback has raised.
        _executor(os.getpid()).submit(work).add_done_callback(Future.result)

    def end_profiling(self) -> str:
        """Writes the trace, and returns the file's name; "" if the session is not profiling."""
        profiler, self._profiler = self._profiler, None
        return profiler.end() if profiler else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_time_ns

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU_PROVIDER: {}}

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        warn_of_other_providers(providers)

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self.get_inputs()]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self.get_outputs()]

    def get_input_epdevices(self) -> list[None]:
        return [None for _ in self.get_inputs()]

    def get_tuning_results(self) -> list[Any]:
        return []

    create_ortvalue_from_shape_and_type = OrtValue.ortvalue_from_shape_and_type
    disable_fallback = enable_fallback = ignored
    release_captured_graph = set_ep_dynamic_options = set_tuning_results = ignored
    get_provider_graph_assignment_info = absent("The assignment of nodes to providers")
    run_with_ortvaluevector = absent("OrtValueVector")
