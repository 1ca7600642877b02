"""ONNX Runtime's exception classes, each a dougong.Error, and which failure raises which."""

from .._library import Error, Status

TERMINATED = "the run was stopped: the terminate flag of its RunOptions is set"


class Fail(Error): ...


class InvalidArgument(Error): ...


class InvalidGraph(Error): ...


class InvalidProtobuf(Error): ...


class ModelLoadCanceled(Error): ...


class NoSuchFile(Error): ...


class NotImplemented(Error): ...


class RuntimeException(Error): ...


# Dougong never raises these, but programs import them.


class DeviceReset(Error): ...


class EngineError(Error): ...


class EPFail(Error): ...


class ModelLoaded(Error): ...


class ModelRequiresCompilation(Error): ...


class NoModel(Error): ...


class NotFound(Error): ...


# Where ONNX Runtime's class depends on which of its checks comes first, ours is each of them.


class InvalidModel(InvalidProtobuf, InvalidGraph, InvalidArgument, Fail): ...


class UnsupportedModel(NotImplemented, InvalidGraph, Fail): ...


class RunFailure(Fail, InvalidArgument, RuntimeException): ...


# And these are where it raises Python's own.


class WrongValue(InvalidArgument, ValueError): ...


class WrongType(InvalidArgument, TypeError): ...


class RuntimeFail(Fail, RuntimeError): ...


class NotProvided(NotImplemented, NotImplementedError):
    def __str__(self) -> str:
        return f"{self.args[0]} is not provided by Dougong"


_OF_LOADS: dict[Status | None, type[Error]] = {
    None: InvalidArgument,
    Status.ARGUMENT: InvalidArgument,
    Status.IO: NoSuchFile,
    Status.MODEL: InvalidModel,
    Status.DTYPE: InvalidModel,
    Status.SHAPE: InvalidModel,
    Status.VALUE: InvalidModel,
    Status.UNSUPPORTED: UnsupportedModel,
    Status.TARGET: UnsupportedModel,
    Status.STOPPED: ModelLoadCanceled,
}
_OF_RUNS: dict[Status | None, type[Error]] = {
    None: InvalidArgument,
    Status.ARGUMENT: WrongValue,
    Status.UNSUPPORTED: UnsupportedModel,
}


def recast(error: Error, kind: type[Error]) -> Error:
    same = kind(str(error))
    same.status = error.status
    return same


def of_load(error: Error) -> Error:
    return recast(error, _OF_LOADS.get(error.status, Fail)) if type(error) is Error else error


def of_saving(error: Error) -> Error:
    return recast(error, Fail) if error.status == Status.IO else of_load(error)


def of_run(error: Error) -> Error:
    if error.status == Status.STOPPED:
        return Fail(TERMINATED)
    return recast(error, _OF_RUNS.get(error.status, RunFailure)) if type(error) is Error else error
