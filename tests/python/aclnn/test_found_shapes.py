"""Outputs whose shape depends on the data."""

from ctypes import POINTER, byref, c_int64, c_uint64, c_void_p

import pytest

from helpers.support import MAY_SKIP

if MAY_SKIP:
    pytest.importorskip("torch")

import torch

from aclnn.library import Device, acl


def nonzero(device, x, out):
    handle, size, executor = device.tensor(out, "ND"), c_uint64(), c_void_p()
    source = device.tensor(device.copy(x), "ND")
    assert acl.aclnnNonzeroGetWorkspaceSize(source, handle, byref(size), byref(executor)) == 0
    return acl.aclnnNonzero(None, size, executor, None), handle


def test_the_tensor_takes_the_results_shape():
    x, dims, rank = torch.eye(3), POINTER(c_int64)(), c_uint64()
    with Device() as device:
        out = device.empty((9, 2), torch.int64)
        status, handle = nonzero(device, x, out)
        assert status == 0
        assert acl.aclGetViewShape(handle, byref(dims), byref(rank)) == 0
        assert dims[: rank.value] == [3, 2]
        assert out[:3].equal(x.nonzero())


def test_too_little_room_is_an_error():
    with Device() as device:
        status, _ = nonzero(device, torch.eye(3), device.empty((2, 2), torch.int64))
        assert status == 161002
        assert b"out has room for 4 elements, but the result has 6" in acl.aclGetRecentErrMsg()
