"""The arguments of `compare` and `reduce`, and the result of `compare`."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from ingot._keywords import Keywords, Model
from ingot._result import Result

Bound: TypeAlias = float | Mapping[str, float]
Statistic: TypeAlias = Literal["elemwise", "max", "mean", "median", "quantile"]


class CheckKeywords(Keywords, total=False):
    """What a model is checked against, and how. In a dict, the key "" is the default."""

    other: Model
    against: str
    atol: Bound
    rtol: Bound
    check_error_stat: Statistic | Mapping[str, Statistic]
    error_quantile: Bound
    compare: Literal["cosine", "top-k"]
    min_cosine: Bound
    top_k: int | Mapping[str, int]
    maxerr: Bound


class Comparison(Result):
    """True only if it has passed, so that `assert ingot.compare(...)` checks something."""

    def __bool__(self) -> bool:
        return bool(self["passed"])
