"""The edge cases, on every device."""

import numpy as np
import pytest

import ingot
from conformance import DEVICES, GPU, assert_close
from edge_cases import REGISTRY


@pytest.mark.parametrize("device", sorted({*DEVICES, GPU}))
@pytest.mark.parametrize("entry", REGISTRY, ids=lambda entry: entry.name)
def test_edge_case(entry, device, tmp_path):
    case = entry.build()
    for name, content in {"model.onnx": case.model.SerializeToString(), **case.side_files}.items():
        (tmp_path / name).write_bytes(content)
    session = ingot.InferenceSession(tmp_path / "model.onnx", device=device)
    feeds = {name: array.copy(order="K") for name, array in case.inputs.items()}
    # The second run finds its scratch memory as the first left it.
    for _ in range(2):
        outputs = session.run(list(case.expected), feeds)
        for actual, (name, expected) in zip(outputs, case.expected.items(), strict=True):
            assert_close(actual, expected, entry.rtol, entry.atol, name)
    for name, array in case.inputs.items():
        np.testing.assert_array_equal(feeds[name], array, err_msg=f"input {name} was written to")
