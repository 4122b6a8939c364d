"""Tiny ONNX models that an optimising inference compiler is likely to get wrong, a module for each kind.

Expected values come from the ONNX reference evaluator, or from the operator's formula in numpy.
"""

from . import fusion, geometry, loading, memory, numerics, quantization
from .builder import REGISTRY

__all__ = ["REGISTRY", "fusion", "geometry", "loading", "memory", "numerics", "quantization"]
