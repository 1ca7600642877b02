"""What a step of a model cannot do without, counted from its GGUF file."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from bench.limits import Work


@dataclass(frozen=True)
class Sizes:
    # Each is a number of weights, and their bytes.
    dense: np.ndarray
    experts: np.ndarray
    head: np.ndarray
    chosen: float  # the share of the experts that a token takes
    query_width: int  # summed over the layers
    key_width: int
    is_quantised: bool


@cache
def sizes_of(path: Path) -> Sizes:
    from gguf import GGML_QUANT_SIZES, GGUFReader

    reader = GGUFReader(path)
    tensors = {tensor.name: tensor for tensor in reader.tensors}
    head = tensors.get("output.weight", tensors["token_embd.weight"])
    layers = [tensor for name, tensor in tensors.items() if name.startswith("blk.")]

    def total(chosen: list) -> np.ndarray:
        return np.array([sum(t.n_elements for t in chosen), sum(t.n_bytes for t in chosen)], float)

    def width(name: str) -> int:
        return sum(int(tensor.shape[1]) for tensor in layers if tensor.name.endswith(name))

    def count(key: str) -> int:
        field = reader.get_field(f"{reader.get_field('general.architecture').contents()}.{key}")
        return field.contents() if field else 1

    experts = total([tensor for tensor in layers if "_exps." in tensor.name])
    return Sizes(
        dense=total(layers) - experts,
        experts=experts,
        head=total([head]),
        chosen=count("expert_used_count") / count("expert_count"),
        query_width=width("attn_q.weight"),
        key_width=width("attn_k.weight"),
        is_quantised=GGML_QUANT_SIZES[head.tensor_type][0] > 1,
    )


def work_of_step(path: Path, sequences: int, depth: int, length: int) -> Work:
    """Each sequence holds `depth` tokens, in a cache of 16 bits, and gains `length`. Tokens are
    taken to choose their experts independently, though real ones share more of them."""
    sizes, tokens = sizes_of(path), sequences * length
    weights = tokens * (sizes.dense + sizes.chosen * sizes.experts) + sequences * sizes.head
    read = sizes.dense + (1 - (1 - sizes.chosen) ** tokens) * sizes.experts + sizes.head
    return Work(
        operations=2 * weights[0],
        weight_bytes=read[1] + 4 * sizes.key_width * sequences * depth,
        int8=sizes.is_quantised,
        attention_operations=4 * sizes.query_width * tokens * (depth + (length + 1) / 2),
    )
