"""ND to FRACTAL_NZ for a 4096x4096 float16 matrix, against memcpy and PyTorch."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bench.race import DOUGONG, Race
from dougong import layout

SIZE = 4096


def matrix() -> np.ndarray:
    return np.random.default_rng(0).random((SIZE, SIZE), np.float32).astype(np.float16)


def into_ready_buffer(threads: int) -> Race:
    """The peer is the speed limit: it copies the same bytes, already tiled, on as many threads."""
    plain = matrix()
    tiled, ours, theirs = (layout.to_nz(plain) for _ in range(3))
    ours[...] = theirs[...] = 0
    shares = list(zip(np.array_split(theirs, threads), np.array_split(tiled, threads), strict=True))
    pool = ThreadPoolExecutor(threads)

    def memcpy() -> list[np.ndarray]:
        # For contiguous arrays np.copyto is one call to the C library, without the GIL.
        others = [pool.submit(np.copyto, *share) for share in shares[1:]]
        np.copyto(*shares[0])
        for other in others:
            other.result()
        return [theirs]

    def convert() -> list[np.ndarray]:
        return [layout.to_nz(plain, out=ours, threads=threads)]

    return Race({DOUGONG: convert, "memcpy": memcpy}, tolerance=0)


def into_new_array(threads: int) -> Race:
    import torch  # it is slow to load, and needed only here

    plain = matrix()
    tiles = torch.from_numpy(plain).view(SIZE // 16, 16, SIZE // 16, 16)
    torch.set_num_threads(threads)
    contestants = {
        DOUGONG: lambda: [layout.to_nz(plain, threads=threads)],
        "PyTorch": lambda: [tiles.permute(2, 0, 1, 3).contiguous().numpy()],
    }
    return Race(contestants, tolerance=0)


RACES = {"nz-ready-buffer": into_ready_buffer, "nz-new-array": into_new_array}
