"""The onnx package's node tests. Each case passes, or is listed in node_exceptions.py with its reason.

Pick cases by name: `pytest tests/test_onnx_nodes.py -k "lstm and cpu"`.
"""

import pytest

import ingot
import node_cases
from conformance import DEVICES, assert_close
from node_cases import as_python
from node_exceptions import DISPUTED, REFUSED

CASES = {case.name: case for case in node_cases.load()}
REFUSED_NAMES = [name for names in REFUSED.values() for name in names]
DISPUTED_NAMES = [name for names in DISPUTED.values() for name in names]


def compare(actual, expected, case) -> None:
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert isinstance(actual, list)
        for pair in zip(actual, expected, strict=True):
            compare(*pair, case)
    else:
        # The package's own runner allows bfloat16 two last places, as its cases' tolerance is under one.
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        assert_close(actual, expected, rtol, case.atol)


def check(case, device) -> None:
    session = ingot.InferenceSession(case.model.SerializeToString(), device=device)
    names = [info.name for info in session.get_inputs()]
    assert case.data_sets
    for inputs, outputs in case.data_sets:
        feeds = dict(zip(names, map(as_python, inputs), strict=True))
        compare(session.run(None, feeds), [as_python(output) for output in outputs], case)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CASES)
def test_case(name, device):
    if name in REFUSED_NAMES:
        with pytest.raises(ingot.Error, match=r"(does not|is not) support"):
            check(CASES[name], device)
    elif name in DISPUTED_NAMES:
        with pytest.raises(AssertionError, match="Mismatched elements"):
            check(CASES[name], device)
    else:
        check(CASES[name], device)


def test_the_exceptions_are_few_and_name_cases():
    listed = REFUSED_NAMES + DISPUTED_NAMES
    assert sorted(listed) == sorted(CASES.keys() & listed)
    assert len(listed) <= 0.04 * len(CASES)
