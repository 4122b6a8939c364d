"""A neural-network inference engine.

>>> session = ingot.InferenceSession("model.onnx")
>>> outputs = session.run(None, {"x": array})
"""

from ingot._data import DataLoader
from ingot._ingot import (
    Error,
    InferenceSession,
    ValueInfo,
    __version__,
    bench,
    compare,
    devices,
    inspect,
    reduce,
    run,
)
from ingot._result import Result

__all__ = [
    "DataLoader",
    "Error",
    "InferenceSession",
    "Result",
    "ValueInfo",
    "__version__",
    "bench",
    "compare",
    "devices",
    "inspect",
    "reduce",
    "run",
]
