"""The Python package's copies of C's structs, enums and constants agree with include/.

A struct or enum names its C type in its docstring. Each check is a table from C expressions to the
values that Python assumes, which a generated program evaluates.
"""

import ctypes
import enum
import importlib
import pkgutil
import re
import struct
import subprocess

import pytest

import dougong
from dougong import _arrays, _containers, _dlpack, _dtypes
from helpers.support import ROOT

HEADERS = sorted((ROOT / "include/dougong").glob("*.h"))
MODULES = [
    importlib.import_module(module.name)
    for module in pkgutil.walk_packages(dougong.__path__, "dougong.")
    if not module.name.startswith(("dougong.libdougong", "dougong._ort."))
] + [dougong]
# This copies another project's definition, as all of dougong._ort does.
FOREIGN = {_dlpack._TensorHead}


def descendants(base):
    for child in base.__subclasses__():
        yield child
        yield from descendants(child)


def mirrors(*bases):
    """The package's own subclasses, nested ones too."""
    modules = {module.__name__ for module in MODULES}
    found = {one for base in bases for one in descendants(base) if one.__module__ in modules}
    assert found - FOREIGN
    return [pytest.param(one, id=one.__name__) for one in sorted(found - FOREIGN, key=repr)]


def c_name(mirror):
    name = re.search(r"\bdg_\w+", mirror.__doc__ or "")
    assert name, f"the docstring of {mirror.__name__} must name its C type"
    return name[0]


def c_body(name):
    """What stands between the braces of a type's definition, without comments."""
    text = "".join(header.read_text() for header in HEADERS)
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
    return re.search(rf"typedef \w+ {name} {{(.*?)}} {name};", text, re.DOTALL)[1]


@pytest.fixture
def assert_in_c(tmp_path):
    def check(expected):
        lines = [
            *(f'#include "{header}"' for header in HEADERS),
            "#include <stddef.h>",
            "#include <stdio.h>",
            "int main(void) {",
            *(f'printf("%lld\\n", (long long)({expression}));' for expression in expected),
            "}",
        ]
        source, program = tmp_path / "values.c", tmp_path / "values"
        source.write_text("\n".join(lines))
        subprocess.run(
            ["cc", "-std=c11", "-I", ROOT / "include", source, "-o", program], check=True
        )
        values = map(int, subprocess.check_output([program]).split())
        assert dict(zip(expected, values, strict=True)) == expected

    return check


def layout(name, size, fields):
    """`fields` maps each name to an offset and a size."""
    # One that Python lacks could hide in the padding.
    assert list(fields) == re.findall(r"(\w+)(?:\[[^]]*])*\s*[,;]", c_body(name))
    expected = {f"sizeof({name})": size}
    for field, (offset, field_size) in fields.items():
        expected[f"offsetof({name}, {field})"] = offset
        expected[f"sizeof((({name} *)0)->{field})"] = field_size
    return expected


@pytest.mark.parametrize("mirror", mirrors(ctypes.Structure, ctypes.Union))
def test_a_struct(mirror, assert_in_c):
    members = {name: getattr(mirror, name) for name, *_ in mirror._fields_}
    fields = {name: (member.offset, member.size) for name, member in members.items()}
    assert_in_c(layout(c_name(mirror), ctypes.sizeof(mirror), fields))


def test_the_packed_array_record(assert_in_c):
    values = [value for module in MODULES for value in vars(module).values()]
    assert {value for value in values if isinstance(value, struct.Struct)} == {_arrays.RECORD}

    codes = re.findall(r"\d*\D", _arrays.RECORD.format)
    fields = {}
    for i, name in enumerate(["name", "dtype", "rank", "dims", "data"]):
        size = struct.calcsize(codes[i])
        fields[name] = (struct.calcsize("".join(codes[: i + 1])) - size, size)
    assert_in_c(layout("dg_array", _arrays.RECORD.size, fields))


@pytest.mark.parametrize("mirror", mirrors(enum.Enum))
def test_an_enum(mirror, assert_in_c):
    enumerators = re.findall(r"\bDG_\w+", c_body(c_name(mirror)))
    prefix = re.match(r"DG_[A-Z]+_", enumerators[1])[0]  # dg_status starts with DG_OK
    expected = {prefix + name: member.value for name, member in mirror.__members__.items()}
    if issubclass(mirror, enum.Flag):  # the library may return any of them
        assert set(expected) == set(enumerators)
    assert_in_c(expected)


def test_the_dtypes(assert_in_c):
    # C has numpy's names, but for these.
    spelled = {"hifloat8": "HIFLOAT8", "float4e1m2": "FLOAT4_E1M2"}
    spelled |= {"float4e2m1": "FLOAT4_E2M1", "float8e8m0": "FLOAT8_E8M0"}
    expected = {"DG_UNDEFINED": 0, "DG_SEQUENCE": _containers.SEQUENCE}
    expected["DG_OPTIONAL_TENSOR"] = _containers.OPTIONAL_TENSOR
    for code, dtype in _dtypes.BY_CODE.items():
        expected["DG_" + spelled.get(dtype.onnx_name, dtype.numpy.name.upper())] = code
    assert set(expected) == set(re.findall(r"\bDG_\w+", c_body("dg_dtype")))
    assert_in_c(expected)


def test_the_constants(assert_in_c):
    constants = {"MAX_RANK": "DG_MAX_RANK", "_UNDEFINED_FORMAT": "DG_FORMAT_UNDEFINED"}
    constants |= {"SEQUENCE": "DG_SEQUENCE", "OPTIONAL_TENSOR": "DG_OPTIONAL_TENSOR"}
    numbers = {
        name: value
        for module in MODULES
        for name, value in vars(module).items()
        if type(value) is int and module is not _dlpack
    }
    assert set(numbers) == set(constants)
    assert_in_c({constants[name]: value for name, value in numbers.items()})
