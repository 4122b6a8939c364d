"""The onnx package's node tests. Each case passes, or is listed in node_exceptions.py with its reason.

Pick cases by name: `pytest tests/test_onnx_nodes.py -k "lstm and cpu"`.
"""

import pytest

import ingot
import node_cases
from conformance import DEVICES, assert_close
from node_cases import as_python
from node_exceptions import DISPUTED, DISPUTED_ON_REFERENCE, REFUSED, UNSEEDED

CASES = {case.name: case for case in node_cases.load()}

# Lower this as cases leave the lists. It must never rise.
EXCEPTIONS = 53


def listed(*lists) -> list[str]:
    return [name for reasons in lists for names in reasons.values() for name in names]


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


def results(case, device):
    """For each of the case's sets of data, the outputs that Ingot gives and those that are expected."""
    session = ingot.InferenceSession(case.model.SerializeToString(), device=device)
    names = [info.name for info in session.get_inputs()]
    assert case.data_sets
    for inputs, outputs in case.data_sets:
        feeds = dict(zip(names, map(as_python, inputs), strict=True))
        yield session.run(None, feeds), [as_python(output) for output in outputs]


def check(case, device) -> None:
    for actual, expected in results(case, device):
        compare(actual, expected, case)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CASES)
def test_case(name, device):
    case = CASES[name]
    if name in listed(REFUSED):
        with pytest.raises(ingot.Error, match=r"(does not|is not) support"):
            check(case, device)
    elif name in listed(DISPUTED) or (device == "reference" and name in listed(DISPUTED_ON_REFERENCE)):
        with pytest.raises(AssertionError, match="Mismatched elements"):
            check(case, device)
    elif name in listed(UNSEEDED):
        for [actual], [expected] in results(case, device):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    else:
        check(case, device)


def test_the_exceptions_name_cases_and_do_not_grow():
    names = listed(REFUSED, DISPUTED, DISPUTED_ON_REFERENCE, UNSEEDED)
    assert sorted(names) == sorted(CASES.keys() & names)
    assert len(names) == EXCEPTIONS <= 0.04 * len(CASES)
