"""Each public name of the installed ONNX Runtime exists here, with its parameters and values."""

import enum
import inspect

import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state

import dougong
from dougong._ort import absent, environment, errors


def public(owner):
    return [name for name in dir(owner) if not name.startswith("_")]


def is_api(value):
    return inspect.isclass(value) or inspect.isroutine(value)


NAMES = [name for name in public(onnxruntime) if is_api(getattr(onnxruntime, name))]
CLASSES = [name for name in NAMES if inspect.isclass(getattr(onnxruntime, name))]
ABSENT = [name for name in CLASSES if name in absent.CLASSES]
PROVIDED = [name for name in CLASSES if name not in absent.CLASSES]


def assert_takes_the_same(ours, theirs):
    """What calls `theirs` by its keywords can call `ours`. Compiled functions name none."""
    if not inspect.isfunction(inspect.unwrap(getattr(theirs, "__func__", theirs))):
        return
    parameters = inspect.signature(theirs).parameters.values()
    by_place = [None for one in parameters if one.kind == one.POSITIONAL_ONLY or one.name == "self"]
    by_name = [
        one.name
        for one in parameters
        if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY) and one.name != "self"
    ]
    if inspect.ismethod(ours) and not inspect.ismethod(theirs):
        by_place.pop()
    inspect.signature(ours).bind(*by_place, **dict.fromkeys(by_name))


@pytest.mark.parametrize("name", sorted(set(NAMES) - set(CLASSES)))
def test_a_function(name):
    assert_takes_the_same(getattr(dougong, name), getattr(onnxruntime, name))


@pytest.mark.parametrize("name", PROVIDED)
def test_a_class(name):
    ours, theirs = getattr(dougong, name), getattr(onnxruntime, name)
    if hasattr(theirs, "__members__"):
        values = {key: int(member) for key, member in theirs.__members__.items()}
        assert issubclass(ours, enum.IntEnum) and dict(ours.__members__) == values
        return
    fields = getattr(ours, "__dataclass_fields__", {})
    assert [one for one in public(theirs) if not hasattr(ours, one) and one not in fields] == []
    for member in public(theirs):
        if inspect.isroutine(getattr(theirs, member)):
            assert_takes_the_same(getattr(ours, member), getattr(theirs, member))


@pytest.mark.parametrize("name", ABSENT)
def test_a_class_that_is_not_provided(name):
    ours = getattr(dougong, name)
    with pytest.raises(dougong.Error, match=f"{name} is not provided"):
        ours()
    for member in public(getattr(onnxruntime, name)):
        with pytest.raises(dougong.Error, match=f"{name}.{member} is not provided"):
            getattr(ours, member)


def test_a_method_that_is_not_provided():
    with pytest.raises(NotImplementedError, match="custom operators is not provided"):
        dougong.SessionOptions().register_custom_ops_library("libmine.so")


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_the_defaults(name):
    ours, theirs = getattr(dougong, name)(), getattr(onnxruntime, name)()
    values = {one: getattr(theirs, one) for one in public(theirs)}
    expected = {one: getattr(x, "value", x) for one, x in values.items() if not callable(x)}
    assert {one: getattr(ours, one) for one in expected} == expected


def test_the_exception_classes():
    classes = inspect.getmembers(onnxruntime_pybind11_state, inspect.isclass)
    names = [name for name, one in classes if issubclass(one, Exception)]
    assert "Fail" in names
    assert [one for one in names if not issubclass(getattr(errors, one, int), dougong.Error)] == []


def test_the_version():
    assert onnxruntime.__version__.split(".")[:2] <= environment.VERSION.split(".")[:2]
