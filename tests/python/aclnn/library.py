"""Calls any API of libdougong_acl.so through ctypes, by its signature in the table."""

import ctypes
import json
from contextlib import ExitStack
from ctypes import byref, c_int64, c_uint64, c_void_p

import torch

from helpers.support import BUILD

SIGNATURES = json.loads((BUILD / "acl/generated/signatures.json").read_text())
CODES = {
    torch.float32: 0, torch.float16: 1, torch.int8: 2, torch.int32: 3, torch.uint8: 4,
    torch.int16: 6, torch.uint16: 7, torch.uint32: 8, torch.int64: 9, torch.uint64: 10,
    torch.float64: 11, torch.bool: 12, torch.complex64: 16, torch.complex128: 17,
    torch.bfloat16: 27, torch.float8_e5m2: 35, torch.float8_e4m3fn: 36, torch.float8_e8m0fnu: 37,
}  # fmt: skip
FORMATS = {"NCHW": 0, "NHWC": 1, "ND": 2, "NDHWC": 27, "NCDHW": 30, "NC": 35, "NCL": 47}
NUMBERS = {
    "int": c_int64, "int32": ctypes.c_int32, "int8": ctypes.c_int8, "uint64": c_uint64,
    "bool": ctypes.c_bool, "double": ctypes.c_double, "float": ctypes.c_float,
}  # fmt: skip
ARRAYS = {"ints": ("Int", "int"), "floats": ("Float", "float"), "bools": ("Bool", "bool")}
FILLER = 0x5A  # of the bytes that a call has no business with

acl = ctypes.CDLL(str(BUILD / "libdougong_acl.so"))
acl.aclGetRecentErrMsg.restype = ctypes.c_char_p


class Refusal(Exception):
    def __init__(self, status):
        super().__init__(f"{status}: {acl.aclGetRecentErrMsg().decode()}")
        self.status = status


def check(status):
    if status:
        raise Refusal(status)


def array_of(c_type, values):
    return (c_type * len(values))(*values), c_uint64(len(values))


class Device(ExitStack):
    """Owns the memory and the descriptors of some calls."""

    def create(self, kind, *arguments, is_member=False):
        function = getattr(acl, f"aclCreate{kind}")
        function.restype = c_void_p
        handle = c_void_p(function(*arguments))
        assert handle, acl.aclGetRecentErrMsg()
        if not is_member:
            self.callback(getattr(acl, f"aclDestroy{kind}"), handle)
        return handle

    def empty(self, shape, dtype, is_strided=False):
        """If it is strided, its axes are reversed, and it has gaps and an offset."""
        count = torch.Size(shape).numel()
        size = (2 * count + 3 if is_strided else max(count, 1)) * dtype.itemsize
        address = c_void_p()
        check(acl.aclrtMalloc(byref(address), ctypes.c_size_t(size), 0))
        self.callback(acl.aclrtFree, address)
        ctypes.memset(address, FILLER, size)
        storage = torch.frombuffer((ctypes.c_char * size).from_address(address.value), dtype=dtype)
        if not is_strided:
            return storage[:count].view(shape)
        return storage[3::2].view(shape[::-1]).permute(tuple(range(len(shape)))[::-1])

    def copy(self, tensor, is_strided=False):
        return self.empty(tensor.shape, tensor.dtype, is_strided).copy_(tensor)

    def tensor(self, view, format_name, is_member=False):
        if view is None:
            return c_void_p()
        if callable(format_name):
            return format_name(self, view, is_member)
        storage = view.untyped_storage()
        return self.create(
            "Tensor",
            *array_of(c_int64, view.shape),
            CODES[view.dtype],
            array_of(c_int64, view.stride())[0],
            c_int64(view.storage_offset()),
            FORMATS[format_name],
            *array_of(c_int64, [storage.nbytes() // view.itemsize]),
            c_void_p(storage.data_ptr()),
            is_member=is_member,
        )

    def scalar(self, number, is_member=False):
        value = torch.tensor(number, dtype=torch.float64 if isinstance(number, float) else None)
        address = c_void_p(value.data_ptr())
        return self.create("Scalar", address, CODES[value.dtype], is_member=is_member)

    def argument(self, kind, value, format_name):
        if value is None or kind == "tensor":
            return self.tensor(value, format_name)
        if kind == "scalar":
            return self.scalar(value)
        if kind == "list":
            members = [self.tensor(view, format_name, is_member=True) for view in value]
            return self.create("TensorList", *array_of(c_void_p, members))
        if kind == "scalars":
            members = [self.scalar(number, is_member=True) for number in value]
            return self.create("ScalarList", *array_of(c_void_p, members))
        if kind in ARRAYS:
            name, element = ARRAYS[kind]
            return self.create(f"{name}Array", *array_of(NUMBERS[element], value))
        if kind == "dtype":
            return CODES[value]
        return value.encode() if kind == "string" else NUMBERS[kind](value)

    def prepare(self, name, values, formats=None):
        """Gives a function that runs both phases. `values` has the row's names for the parameters,
        and its tensors are views of this device's memory."""
        formats = formats or {}
        arguments = [
            self.argument(p["kind"], values[p["name"]], formats.get(p["name"], "ND"))
            for p in SIGNATURES[name]["parameters"]
        ]
        size, executor = c_uint64(), c_void_p()
        arguments += [byref(size), byref(executor)]
        first, second = getattr(acl, f"{name}GetWorkspaceSize"), getattr(acl, name)

        def run():
            check(first(*arguments))
            check(second(None, size, executor, None))

        return run
