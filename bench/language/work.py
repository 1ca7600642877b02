"""What a step of a model cannot do without, counted from its GGUF file."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from bench.limits import Arithmetic, Work

KEYS_AND_VALUES = ("attn_k.weight", "attn_v.weight")


@dataclass(frozen=True)
class Stage:
    """Weights that the same rows pass through."""

    # Each is a number of weights, and their bytes.
    dense: np.ndarray
    experts: np.ndarray
    chosen: float  # the share of the experts that a row takes
    query_width: int  # summed over the layers

    def operations(self, rows: int) -> float:
        return 2 * rows * (self.dense + self.chosen * self.experts)[0]


@dataclass(frozen=True)
class Sizes:
    body: Stage  # every token passes it
    tail: Stage  # past the last layer's keys and values, only a sequence's last token is needed
    key_width: int  # summed over the layers
    n_experts: int
    arithmetic: Arithmetic


def total(tensors: list[Any]) -> np.ndarray:
    return np.array([sum(t.n_elements for t in tensors), sum(t.n_bytes for t in tensors)], float)


def width(tensors: list[Any], name: str) -> int:
    return sum(int(tensor.shape[1]) for tensor in tensors if tensor.name.endswith(name))


def stage_of(tensors: list[Any], chosen: float) -> Stage:
    experts = total([tensor for tensor in tensors if "_exps." in tensor.name])
    return Stage(total(tensors) - experts, experts, chosen, width(tensors, "attn_q.weight"))


def fastest_arithmetic(tensors: list[Any]) -> Arithmetic:
    types = {tensor.tensor_type.name for tensor in tensors}
    if types - {"F32", "F16", "BF16", "Q8_0"}:
        return "int4"
    return "int8" if "Q8_0" in types else "bfloat16" if "BF16" in types else "float32"


@cache
def sizes_of(path: Path) -> Sizes:
    from gguf import GGUFReader

    reader = GGUFReader(path)

    def count(key: str) -> int:
        field = reader.get_field(f"{reader.get_field('general.architecture').contents()}.{key}")
        return field.contents() if field else 1

    def is_in_tail(name: str) -> bool:
        is_last = name.startswith(f"blk.{count('block_count') - 1}.")
        return is_last and not name.endswith(KEYS_AND_VALUES)

    tensors = {tensor.name: tensor for tensor in reader.tensors}
    head = tensors.get("output.weight", tensors["token_embd.weight"])
    layers = [tensor for name, tensor in tensors.items() if name.startswith("blk.")]
    chosen = count("expert_used_count") / count("expert_count")
    return Sizes(
        body=stage_of([tensor for tensor in layers if not is_in_tail(tensor.name)], chosen),
        tail=stage_of([head, *(tensor for tensor in layers if is_in_tail(tensor.name))], chosen),
        key_width=width(layers, "attn_k.weight"),
        n_experts=count("expert_count"),
        arithmetic=fastest_arithmetic(layers),
    )


def work_of_step(path: Path, sequences: int, depth: int, length: int, experts: float = 0) -> Work:
    """Each sequence holds `depth` tokens, in a cache of 16 bits, and gains `length`. A layer reads
    so many `experts` on average, and at least those of one token."""
    sizes, tokens = sizes_of(path), sequences * length
    body, tail = sizes.body, sizes.tail
    share = max(experts / sizes.n_experts, body.chosen)
    read = body.dense + tail.dense + share * (body.experts + tail.experts)
    cache_bytes = 4 * sizes.key_width * sequences * depth
    in_body = body.query_width * tokens * (depth + (length + 1) / 2)
    in_tail = tail.query_width * sequences * (depth + length)
    return Work(
        operations=body.operations(tokens) + tail.operations(sequences),
        weight_bytes=read[1] + cache_bytes,
        arithmetic=sizes.arithmetic,
        attention_operations=4 * (in_body + in_tail),
    )
