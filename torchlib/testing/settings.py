"""What a run is asked to do."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

DTYPES = (
    *("float16", "bfloat16", "float32", "float64"),
    *("int8", "int16", "int32", "int64", "uint8", "bool"),
    *("complex64", "complex128"),
)
MODES = ("static", "dynamic", "extreme")
EXPORTERS = ("torchlib", "program", "table", "stock")
RUNTIMES = ("onnxruntime", "openvino", "reference")


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def check_choices(given: Iterable[str], choices: Sequence[str]) -> None:
    for word in given:
        if word not in choices:
            raise ValueError(f"'{word}' is not one of {', '.join(choices)}")


class Pair(NamedTuple):
    """An op and a dtype in one mode: the unit that is scheduled and scored."""

    op: str
    dtype: str
    mode: str


@dataclass(frozen=True)
class Settings:
    """Everything besides the pair that decides its results. Each field is also a command-line option."""

    exporter: str = "torchlib"
    runtime: str = "onnxruntime"
    opset: int | None = None
    target: str | None = None
    seed: int = 0
    samples: int | None = None
    load: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_choices([self.exporter], EXPORTERS)
        check_choices([self.runtime], RUNTIMES)
