"""The suites. Each has a module with `RACES`, which maps a race's name to how it is set up."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from bench import report
from bench.language import quality, replies, speed, start
from bench.race import SetUp
from bench.suites import (
    attention,
    audio,
    interfaces,
    layouts,
    matmul,
    models,
    moe,
    networks,
    padding,
    precision,
    scale,
    serving,
    sharding,
)


@dataclass(frozen=True)
class Suite:
    races: Mapping[str, SetUp]  # each is set up only if it was chosen
    table: Callable[[report.Results], str] = report.table
    is_slow: bool = False  # so one thread is left out, unless it is asked for
    is_optional: bool = False  # it runs only by name


SUITES = {
    "models": Suite(models.RACES),
    "padding": Suite(padding.RACES),
    "precision": Suite(precision.RACES, is_slow=True),
    "matmul": Suite(matmul.RACES),
    "moe": Suite(moe.RACES),
    "attention": Suite(attention.RACES),
    "audio": Suite(audio.RACES),
    "interfaces": Suite(interfaces.RACES),
    "layouts": Suite(layouts.RACES),
    "sharding": Suite(sharding.RACES),
    "scale": Suite(scale.RACES),
    "serving": Suite(serving.RACES),
    "networks": Suite(networks.RACES, is_slow=True, is_optional=True),
    "language": Suite(speed.RACES, report.rate_table, is_slow=True),
    "sizes": Suite(speed.OTHER_SIZES, report.rate_table, is_slow=True, is_optional=True),
    "quality": Suite(quality.RACES, report.divergence_table, is_slow=True, is_optional=True),
    "start": Suite(start.RACES, is_slow=True, is_optional=True),
    "drafts": Suite(replies.DRAFT_RACES, is_slow=True, is_optional=True),
    "stream": Suite(replies.STREAM_RACES, is_slow=True, is_optional=True),
}
