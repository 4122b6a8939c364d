"""Fourier transforms against numpy, filters against onnxruntime, and random numbers against their laws."""

import itertools

import numpy as np
import pytest

import ingot
from conformance import DEVICES, assert_close
from one_node import check, floats, normal, prepare, run

pytestmark = pytest.mark.parametrize("device", DEVICES)


def as_complex(x):
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def as_parts(x):
    return np.stack([x.real, x.imag] if np.iscomplexobj(x) else [x], -1).astype(np.float32)


@pytest.mark.parametrize(
    ("transform", "parts", "attributes"),
    [
        (np.fft.fft, 1, {}),
        (np.fft.fft, 2, {}),
        (np.fft.ifft, 2, {"inverse": 1}),
        (np.fft.rfft, 1, {"onesided": 1}),
        (np.fft.irfft, 2, {"inverse": 1, "onesided": 1}),
    ],
)
def test_dft(device, transform, parts, attributes):
    for batch, axis, length in itertools.product([0, 2], [1, 2], [None, 1, 4, 7, 37]):
        x = normal(batch, 6, 11, parts)
        expected = as_parts(transform(as_complex(x), length, axis))
        assert_close(run(device, "DFT", 20, [x, length, axis - 4], attributes), expected, 1e-4, 1e-5)
        assert_close(run(device, "DFT", 17, [x, length], attributes | {"axis": axis}), expected, 1e-4, 1e-5)


def test_a_dft_cannot_be_padded_without_end(device):
    with pytest.raises(ingot.Error, match="padding to 2147483647 points is not supported"):
        run(device, "DFT", 20, [normal(1, 4, 1), 2**31 - 1], {})


def test_stft(device):
    for parts, length, step in itertools.product([1, 2], [1, 15, 50], [1, 7, 99]):
        x, window = normal(2, 50, parts), normal(length)
        frames = np.lib.stride_tricks.sliding_window_view(as_complex(x), length, 1)[:, ::step]
        transform, attributes = np.fft.rfft if parts == 1 else np.fft.fft, {"onesided": 2 - parts}
        for inputs, weights in (([window], window), ([None, length], 1)):
            actual = run(device, "STFT", 17, [x, step, *inputs], attributes)
            assert_close(actual, as_parts(transform(frames * weights)), 1e-4, 1e-5)


def test_windows(device):
    for name, size, periodic in itertools.product(["Blackman", "Hamming", "Hann"], [2, 9, 5000], [0, 1]):
        check(device, f"{name}Window", 17, size, periodic=periodic)


def test_mel_weights(device):
    for bands, length, rate, low, high in [
        (80, 400, 16000, 0, 8000),
        (128, 1024, 22050, 20, 9000),
        (40, 31, 8000, 300, 3400),
    ]:
        check(device, "MelWeightMatrix", 17, bands, length, rate, np.float32(low), np.float32(high))


# With so many draws, a mean is within 0.02 deviations of the true one by more than six standard errors.
DRAWS = 100_000


def draw(device, operator, *inputs, **attributes):
    return run(device, operator, 22, inputs, attributes | {"seed": 1.0})


def test_normal_and_uniform_numbers(device):
    x = draw(device, "RandomNormal", shape=[DRAWS], mean=3.0, scale=0.5)
    assert x.dtype == np.float32
    assert [x.mean(), x.std(), np.mean(x > 4)] == pytest.approx([3, 0.5, 0.0228], abs=0.01)
    x = draw(device, "RandomUniformLike", np.zeros((2, DRAWS), np.float16), low=1.0, high=2.0)
    assert (x.dtype, x.shape, x.min()) == (np.float16, (2, DRAWS), 1)
    assert x.max() < 2
    assert np.quantile(x.astype(float), [0.1, 0.5, 0.9]) == pytest.approx([1.1, 1.5, 1.9], abs=0.01)


def test_discrete_draws(device):
    x = draw(device, "Bernoulli", np.tile(floats(0, 0.3, 1), (DRAWS, 1)))
    assert x.mean(0, float).tolist() == [0, pytest.approx(0.3, abs=0.01), 1]
    x = draw(device, "Multinomial", floats(500, -np.inf, 500 + np.log(3))[None], sample_size=DRAWS)
    assert x.dtype == np.int32
    assert np.bincount(x[0]) / DRAWS == pytest.approx([0.25, 0, 0.75], abs=0.01)


def test_dropout_in_training(device):
    x = normal(DRAWS)
    y, mask = prepare(device, "Dropout", 22, [x, np.float32(0.25), True], {"seed": 1}, outputs=2)()
    assert mask.mean() == pytest.approx(0.75, abs=0.01)
    assert_close(y, x * mask / np.float32(0.75), 1e-6, 0)


def test_only_a_seed_repeats_numbers(device):
    fresh, seeded, other = (
        prepare(device, "RandomUniform", 22, [], {"shape": [8], **seed})
        for seed in ({}, {"seed": 1.0}, {"seed": 2.0})
    )
    assert not np.array_equal(fresh(), fresh())
    assert np.array_equal(seeded(), seeded())
    assert not np.array_equal(seeded(), other())
