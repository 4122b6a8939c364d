"""What the verbs return."""

import json
from typing import Any


class Result(dict[str, Any]):
    """The fields that the verb prints with `--json`, both as keys and as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"the result has no {name!r}; it has {', '.join(self)}") from None

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]


class Comparison(Result):
    """True only if it has passed, so that `assert ingot.compare(...)` checks something."""

    def __bool__(self) -> bool:
        return bool(self["passed"])


class Benchmark(Result):
    """False if it has failed its gate, so that `assert ingot.bench(..., baseline=...)` checks something."""

    def __bool__(self) -> bool:
        return self["gate"] is None or bool(self["gate"]["passed"])


def from_json(text: str) -> Result:
    result: Result = json.loads(text, object_hook=Result)
    return result
