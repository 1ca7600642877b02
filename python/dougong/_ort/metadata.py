"""What a session says of its model."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class NodeArg:
    """An input or output of a model."""

    name: str
    type: str  # such as "tensor(float)"
    # Each dim's size, else its name; empty if the rank is unknown.
    shape: list[int | str | None] = field(hash=False)


@dataclass(frozen=True)
class ModelMetadata:
    """What a model's file says about itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]
    graph_description: str = ""
