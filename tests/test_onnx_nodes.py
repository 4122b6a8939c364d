"""The onnx package's node tests. Each case passes or is refused as unsupported; none gets a wrong answer."""

import re
import warnings

import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import ingot
from conformance import DEVICES, assert_close

# Raise this as operators are added. It must never fall.
PASSING = 1414

# Cases whose expected values are not what their models define.
DISPUTED = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "It counts the overhang of ceil_mode as padding. The other cases, onnxruntime and Ingot do not."
    ),
    "test_logsoftmax_small_log_probability_.*_expanded(_ver18)?": (
        "It expects the fused operator's precision from Log(ReduceSum(Exp(x))), whose sum rounds to 1."
    ),
    "test_attention_4d_causal_fp16_expanded": (
        "It expects the rounding of numpy's float16 softmax, step by step, to within one last place."
    ),
}


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    for pattern in DISPUTED:
        assert any(re.fullmatch(pattern, case.name) for case in cases), f"no case is named {pattern}"
    return [case for case in cases if not any(re.fullmatch(pattern, case.name) for pattern in DISPUTED)]


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def check(case, device):
    session = ingot.InferenceSession(case.model.SerializeToString(), device=device)
    for inputs, outputs in case.data_sets:
        feeds = {info.name: as_array(value) for info, value in zip(session.get_inputs(), inputs, strict=True)}
        for actual, expected in zip(session.run(None, feeds), outputs, strict=True):
            # The package's own runner allows bfloat16 two last places, as its cases' tolerance is under one.
            rtol = max(case.rtol, 2**-6) if actual.dtype.name == "bfloat16" else case.rtol
            assert_close(actual, as_array(expected), rtol, case.atol)


@pytest.mark.parametrize("device", DEVICES)
def test_each_case_passes_or_is_refused(cases, device):
    passed, faults = 0, []
    for case in cases:
        try:
            check(case, device)
            passed += 1
        except (ingot.Error, AssertionError) as error:
            if not (isinstance(error, ingot.Error) and re.search("(does not|is not) support", str(error))):
                faults.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
    assert not faults, "\n".join(faults)
    assert passed >= PASSING, f"only {passed} of {len(cases)} cases pass"
