"""Whole networks at precision 16 on the CPU, against onnxruntime."""

import numpy as np
import onnxruntime
import pytest

import ingot
import networks
from support import report, save

LIMIT = 5e-3


@pytest.fixture(scope="module", params=[networks.resnet18, networks.mobilenetv2])
def network(request):
    return request.param()


def pictures(count: int) -> np.ndarray:
    return np.random.default_rng(1).standard_normal((count, 3, 67, 93), np.float32)


def scores(network, image, **options) -> np.ndarray:
    return ingot.InferenceSession(network.SerializeToString(), **options).run(None, {"image": image})[0]


def test_loud_and_quiet_pictures_in_one_batch_are_each_within_the_limit(network):
    image = pictures(3) * np.float32([1, 1e-4, 30]).reshape(3, 1, 1, 1)
    [expected] = onnxruntime.InferenceSession(network.SerializeToString()).run(None, {"image": image})
    errors = np.linalg.norm(scores(network, image, precision=16) - expected, axis=1)
    assert (errors <= LIMIT * np.linalg.norm(expected, axis=1)).all()


def test_threads_do_not_change_the_bits(network):
    alone, shared = (scores(network, pictures(2), precision=16, threads=threads) for threads in (1, 3))
    assert alone.tobytes() == shared.tobytes()


def test_a_nan_stays_in_its_own_picture(network):
    image = pictures(2)
    clean = scores(network, image, precision=16)
    image[0, 1, 30, 40] = np.nan
    spoilt = scores(network, image, precision=16)
    assert np.isnan(spoilt[0]).all()
    assert spoilt[1].tobytes() == clean[1].tobytes()


@pytest.mark.parametrize("precision", [32, 16])
def test_a_profile_names_the_kernels_in_16_bits(network, precision):
    flags = ["--shape", "batch=1", "height=32", "width=32", "--loop", 1, "--precision", precision]
    [case] = report("bench", save(network), "--profile", *flags)["results"]
    kernels = {step["kernel"] for step in case["profile"]["steps"]}
    assert ("matmul16" in kernels) == (precision == 16)
