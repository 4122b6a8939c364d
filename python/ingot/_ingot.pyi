from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, final

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import Self, Unpack

from ingot._comparison import CheckKeywords, Comparison
from ingot._keywords import Data, EngineKeywords, Keywords, Model, Path, Ranges, Shapes
from ingot._result import Result

__all__ = [
    "Error",
    "InferenceSession",
    "ValueInfo",
    "__version__",
    "bench",
    "command_line",
    "compare",
    "devices",
    "generate",
    "inspect",
    "reduce",
    "run",
]
__version__: str

class Error(RuntimeError): ...

@final
class ValueInfo:
    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> np.dtype[Any] | None: ...
    @property
    def shape(self) -> list[int | str | None] | None: ...
    @property
    def is_sequence(self) -> bool: ...
    @property
    def is_optional(self) -> bool: ...
    @property
    def nbytes(self) -> int | None: ...

@final
class InferenceSession:
    def __new__(
        cls,
        model: str | PathLike[str] | bytes,
        device: str = "cpu",
        threads: int | None = None,
        precision: int = 32,
        *,
        max_memory: int | str | None = None,
        instruction_set: str | None = None,
        optimize: bool = True,
        disabled_rewrites: Sequence[str] = ...,
    ) -> Self: ...
    def get_inputs(self) -> list[ValueInfo]: ...
    def get_outputs(self) -> list[ValueInfo]: ...
    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike | None] | Sequence[ArrayLike | None],
    ) -> list[Any]: ...
    def statistics(self) -> dict[str, int]: ...
    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, Any]]: ...

def run(
    model: Model,
    data: Data | None = None,
    *,
    top: int | None = None,
    labels: Path | Iterable[str] | None = None,
    truth: Path | Iterable[int | str] | None = None,
    save_outputs: Path | None = None,
    output: Path | None = None,
    outfmt: str | None = None,
    output_dirname: Path | None = None,
    streams: int | None = None,
    keep_outputs: bool | None = None,
    **keywords: Unpack[Keywords],
) -> Result: ...
def bench(
    model: Path | Sequence[Path],
    data: Data | None = None,
    *,
    loop: int | None = None,
    warmup: int = 3,
    streams: int = 1,
    against: str | Sequence[str] | None = None,
    shape_range: str | Sequence[str] | Mapping[str, str] | None = None,
    profile: bool = False,
    trace: Path | None = None,
    report: Path | None = None,
    baseline: Path | None = None,
    max_regression: str | None = None,
    **keywords: Unpack[Keywords],
) -> Result: ...
def inspect(
    file: Model, *, shape: Shapes | None = None, graph: bool = False, **keywords: Unpack[EngineKeywords]
) -> Result: ...
def devices() -> Result: ...
def generate(
    inputs: Sequence[tuple[str, str, Sequence[int]]], *, seed: int = 1, val_range: Ranges | None = None
) -> dict[str, NDArray[Any]]: ...
def compare(
    model: Model,
    data: Data | None = None,
    *,
    load_outputs: Path | None = None,
    only: str | Sequence[str] | None = None,
    layers: bool = False,
    report: Path | None = None,
    **keywords: Unpack[CheckKeywords],
) -> Comparison: ...
def reduce(
    model: Model,
    data: Data | None = None,
    *,
    output: Path,
    check: str | None = None,
    fail_regex: str | None = None,
    **keywords: Unpack[CheckKeywords],
) -> Result: ...
def command_line(arguments: Sequence[str]) -> int: ...
