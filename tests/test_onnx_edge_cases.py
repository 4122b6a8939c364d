"""The edge cases, on every device."""

import numpy as np
import pytest

import ingot
from conformance import DEVICES, assert_close
from edge_cases import REGISTRY

# The cases that Ingot cannot run, with an operator that the refusal must name.
REFUSED = {
    "matmul_integer_at_the_extremes": "MatMulInteger",
    "qdq_conv_with_full_range_weights": "DequantizeLinear",
    "quantize_ties_and_saturation": "QuantizeLinear",
    "no_box_passes_the_threshold": "NonZero",
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("entry", REGISTRY, ids=lambda entry: entry.name)
def test_edge_case(entry, device, tmp_path):
    case = entry.build()
    for name, content in {"model.onnx": case.model.SerializeToString(), **case.side_files}.items():
        (tmp_path / name).write_bytes(content)
    if entry.name in REFUSED:
        with pytest.raises(ingot.Error, match=f'(?s)does not support.* {REFUSED[entry.name]}: node "'):
            ingot.InferenceSession(tmp_path / "model.onnx", device=device)
        return

    session = ingot.InferenceSession(tmp_path / "model.onnx", device=device)
    feeds = {name: array.copy(order="K") for name, array in case.inputs.items()}
    # The second run finds its scratch memory as the first left it.
    for _ in range(2):
        outputs = session.run(list(case.expected), feeds)
        for actual, (name, expected) in zip(outputs, case.expected.items(), strict=True):
            assert_close(actual, expected, entry.rtol, entry.atol, name)
    for name, array in case.inputs.items():
        np.testing.assert_array_equal(feeds[name], array, err_msg=f"input {name} was written to")
