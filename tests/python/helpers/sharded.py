"""Runs a model on a mesh whose ranks are threads of this process.

outputs = run_sharded(model, feeds, mesh={"dp": 2, "tp": 3}, shard={"x": "dp,-", "w": "-,tp"})

with Mesh(model, {"tp": 2}, auto=True) as mesh:
    outputs = mesh.run(feeds)
    ops = ops_after(mesh.sessions[0])
"""

import ctypes
import math
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_void_p

import dougong
from dougong._library import call, lib
from helpers.support import BUILD

_transport = ctypes.CDLL(str(BUILD / "libthread_ranks.so"))
_transport.thread_ranks_create.restype = c_void_p


class _RankSession(dougong.InferenceSession):
    def __init__(self, model, configure, **keywords):
        self._configure = configure
        super().__init__(model, **keywords)

    def _open(self, model, options):
        self._configure(options)
        return super()._open(model, options)


class Mesh:
    """A session for each rank. `model` is a ModelProto or a path; a message holds `most_bytes`.

    Further keywords go to InferenceSession.
    """

    def __init__(self, model, mesh, shard=None, *, auto=False, most_bytes=1 << 30, **keywords):
        self.count = math.prod(mesh.values())
        self._pool = ThreadPoolExecutor(self.count)
        ranks = self.ranks = (c_void_p * self.count)()
        self._world = _transport.thread_ranks_create(self.count, ctypes.c_size_t(most_bytes), ranks)
        source = model.SerializeToString() if hasattr(model, "SerializeToString") else model
        axes = ",".join(f"{name}={size}" for name, size in mesh.items())

        def open_rank(rank):
            def configure(options):
                call(lib.dg_options_set_mesh, options, axes.encode())
                for glob, mapping in (shard or {}).items():
                    call(lib.dg_options_shard, options, glob.encode(), mapping.encode())
                lib.dg_options_set_auto_sharding(options, auto)
                lib.dg_options_set_ranks(options, c_void_p(ranks[rank]))

            return _RankSession(source, configure, **{"threads": 1, **keywords})

        try:
            self.sessions = self.on_all(open_rank)
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._pool.shutdown()
        lib.dg_free(c_void_p(self._world))

    def on_all(self, function):
        """Calls function(rank) on all ranks at once. If one raises an error, all must raise it."""
        futures = [self._pool.submit(function, rank) for rank in range(self.count)]
        errors = [repr(future.exception()) for future in futures]
        assert len(set(errors)) == 1, f"the ranks' outcomes differ: {errors}"
        return [future.result() for future in futures]

    def bytes_sent(self):
        """By each rank, so far."""
        lib.dg_ranks_bytes_sent.restype = ctypes.c_uint64
        return [lib.dg_ranks_bytes_sent(c_void_p(rank)) for rank in self.ranks]

    def run(self, feeds):
        """Returns the outputs, of which every rank must have the same bits."""
        first, *others = self.on_all(lambda rank: self.sessions[rank].run(None, feeds))
        for outputs in others:
            assert [y.tobytes() for y in outputs] == [y.tobytes() for y in first], "ranks differ"
        return first


def run_sharded(model, feeds, mesh, shard=None, **keywords):
    with Mesh(model, mesh, shard, **keywords) as ranks:
        return ranks.run(feeds)
