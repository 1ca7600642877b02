"""Placeholders for what Dougong does not provide: a name can be imported, and fails when used."""

from collections.abc import Callable
from typing import Any, NoReturn

from .errors import NotProvided


class _MemberNotProvided(NotProvided, AttributeError):
    """`hasattr` says no."""


class _AbsentType(type):
    def __call__(cls, *args: Any, **keywords: Any) -> NoReturn:
        raise NotProvided(cls.__name__)

    def __getattr__(cls, name: str) -> NoReturn:
        raise _MemberNotProvided(f"{cls.__name__}.{name}")


def absent_class(name: str) -> type:
    return _AbsentType(name, (), {"__doc__": "Not provided."})


def absent(name: str) -> Callable[..., NoReturn]:
    """A function or a method."""

    def refuse(*args: Any, **keywords: Any) -> NoReturn:
        """Not provided."""
        raise NotProvided(name)

    return refuse


def ignored(*args: Any, **keywords: Any) -> None:
    """Has no effect: it tunes ONNX Runtime's own machinery, and changes no result."""


# Sparse tensors, LoRA adapters, packaged and precompiled models, and plug-in providers.
CLASSES = {
    name: absent_class(name)
    for name in (
        "AdapterFormat",
        "LoraAdapter",
        "ModelCompiler",
        "ModelPackage",
        "ModelPackageComponentContext",
        "ModelPackageContext",
        "ModelPackageOptions",
        "ModelPackageWriteMode",
        "OrtCompileApiFlags",
        "OrtEpAssignedNode",
        "OrtEpAssignedSubgraph",
        "OrtEpContextData",
        "OrtEpContextDataBuffer",
        "OrtEpDevice",
        "OrtExternalInitializerInfo",
        "OrtHardwareDevice",
        "OrtSparseFormat",
        "OrtSyncStream",
        "SessionIOBinding",
        "SparseTensor",
    )
}
