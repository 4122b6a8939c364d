"""Ingot as a runner in Polygraphy's scripts. This module needs Polygraphy installed.

>>> results = Comparator.run([IngotRunner("model.onnx"), OnnxrtRunner(SessionFromOnnx("model.onnx"))])
>>> assert Comparator.compare_accuracy(results)
"""

import time
from collections import OrderedDict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from polygraphy.backend.base import BaseRunner  # type: ignore[import-untyped]
from polygraphy.common import TensorMetadata  # type: ignore[import-untyped]

from ingot._ingot import InferenceSession
from ingot._keywords import EngineKeywords

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["IngotRunner"]


class IngotRunner(BaseRunner):
    """Runs a model with Ingot.

    `model` is a path, bytes, an `onnx.ModelProto`, an `InferenceSession`, or a loader that returns one of
    these when the runner is activated. The keywords are those of `InferenceSession`.
    """

    def __init__(self, model: Any, name: str | None = None, **keywords: "Unpack[EngineKeywords]") -> None:
        super().__init__(name=name, prefix="ingot-runner")
        self._model = model
        self._keywords = keywords

    def activate_impl(self) -> None:
        model = self._model() if callable(self._model) else self._model
        if hasattr(model, "SerializeToString"):
            model = model.SerializeToString()
        is_ready = isinstance(model, InferenceSession) and not self._keywords
        self.session: InferenceSession = model if is_ready else InferenceSession(model, **self._keywords)

    def get_input_metadata_impl(self) -> TensorMetadata:
        metadata = TensorMetadata()
        for value in self.session.get_inputs():
            metadata.add(value.name, value.dtype, value.shape)
        return metadata

    def infer_impl(self, feed_dict: Mapping[str, Any]) -> OrderedDict[str, Any]:
        start = time.perf_counter()
        outputs = self.session.run(None, dict(feed_dict))
        self.inference_time = time.perf_counter() - start
        return OrderedDict(zip((value.name for value in self.session.get_outputs()), outputs, strict=True))

    def deactivate_impl(self) -> None:
        del self.session
