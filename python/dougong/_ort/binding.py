"""IOBinding: a run's inputs and outputs, in memory that the caller chooses."""

import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from .._arrays import Array
from .absent import absent, ignored
from .devices import require_cpu
from .errors import RuntimeFail, WrongValue
from .values import OrtValue, array_at

if TYPE_CHECKING:
    from .session import Session
    from .settings import RunOptions


class IOBinding:
    """One buffer may be bound as an input and as an output, which updates it in place."""

    def __init__(self, session: "Session") -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._buffers: dict[str, Array | None] = {}  # None where each run allocates
        self._results: list[Any] = []  # for each of those
        self._run: Callable[[RunOptions | None], list[Any]] | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        _check_name(name, "input", self._session._input_names)
        self._inputs[name] = arr_on_cpu
        self._run = None

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue.content)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_cpu(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        require_cpu(device_type)
        if buffer_ptr is None:
            return self._bind_output(name, None)
        if element_type is None or shape is None:
            raise WrongValue(f'the buffer of output "{name}" needs an element_type and a shape')
        self._bind_output(name, array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_output(name, ortvalue.numpy())

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        return list(map(OrtValue, self._results))

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [copy.deepcopy(value.content) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()
        self._run = None

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results.clear()
        self._run = None

    synchronize_inputs = synchronize_outputs = ignored
    get_outputs_as_ortvaluevector = absent("OrtValueVector")

    def _bind_output(self, name: str, buffer: Array | None) -> None:
        _check_name(name, "output", self._session._output_names)
        if name in self._buffers:
            self._results[list(self._buffers).index(name)] = buffer
        else:
            self._results.append(buffer)
        self._buffers[name] = buffer
        self._run = None

    def _run_on(self, session: "Session", run_options: "RunOptions | None") -> None:
        if session is not self._session:
            raise WrongValue("this IOBinding belongs to another session")
        if not self._run:
            if not self._buffers:
                raise RuntimeFail("no output is bound")
            out = {name: buffer for name, buffer in self._buffers.items() if buffer is not None}
            self._run = session._runner(dict(self._inputs), dict.fromkeys(self._buffers), out)
        self._results = self._run(run_options)


def _check_name(name: str, kind: str, names: list[str]) -> None:
    if name not in names:
        raise RuntimeFail(f'the model has no {kind} "{name}"; it has {", ".join(names)}')
