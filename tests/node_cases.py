"""The onnx package's node tests, which take a while to make and so are kept in the user's cache."""

import os
import pickle
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases


def load() -> list:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ingot-tests")
    path = folder / f"onnx-{onnx.__version__}-numpy-{np.__version__}.pickle"
    if not path.exists():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            cases = collect_testcases(None)
        folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_bytes(pickle.dumps(cases))
        partial.replace(path)
    return pickle.loads(path.read_bytes())


def as_python(value):
    """A case's value as sessions take and give it: an array, a list for a sequence, or None for no value."""
    if isinstance(value, list):
        return [as_python(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)
