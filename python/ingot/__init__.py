"""A neural-network inference engine.

>>> session = ingot.InferenceSession("model.onnx")
>>> outputs = session.run(None, {"x": array})
"""

from ingot._ingot import Error, InferenceSession, ValueInfo, __version__, bench, run
from ingot._result import Result

__all__ = [
    "Error",
    "InferenceSession",
    "Result",
    "ValueInfo",
    "__version__",
    "bench",
    "run",
]
