from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, final

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import Self, Unpack

from ingot._keywords import Data, Keywords, Model, Path
from ingot._result import Result

__all__ = [
    "Error",
    "InferenceSession",
    "ValueInfo",
    "__version__",
    "bench",
    "command_line",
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
    labels: Path | None = None,
    save_outputs: Path | None = None,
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
def command_line(arguments: Sequence[str]) -> int: ...
