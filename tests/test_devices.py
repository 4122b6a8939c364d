"""Device tensors and bindings, and the verbs that time or describe a device."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ingot
from conformance import GPU
from on_devices import ADD, PICK, A, B, forks, name_of, needs_real_gpu, on_each_device, parse, session
from support import DTYPES, assert_same


def arrays(binding):
    return [np.array(output) for output in binding.outputs()]


@on_each_device
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_a_tensor_goes_to_a_device_and_back(device, shape):
    for dtype in DTYPES:
        array = (np.random.default_rng(0).random(shape) * 100 * np.ones(shape)).astype(dtype)
        tensor = ingot.Tensor(array)
        assert tensor.to_device(device) is tensor
        facts = (tensor.device, tensor.shape, tensor.dtype, tensor.nbytes)
        assert facts == (name_of(device), shape, array.dtype, array.nbytes)
        assert_same(np.array(tensor), array)
        assert tensor.to_host().device == "cpu"
        assert_same(np.asarray(tensor), array)
        assert_same(np.array(ingot.Tensor.zeros(shape, dtype, device)), np.zeros(shape, dtype))


@on_each_device
def test_a_tensor_copies_any_array(device):
    array = np.arange(12, dtype=">i4").reshape(3, 4)
    expected, tensor = array.T.astype(np.int32), ingot.Tensor(array.T, device)
    array[:] = 0
    np.array(tensor)[:] = 0
    assert_same(np.array(tensor), expected)
    assert_same(np.asarray(tensor, np.float64), expected.astype(np.float64))


@on_each_device
def test_pinned_memory_is_filled_through_an_array(device):
    pinned = ingot.Tensor(A).pin(device)
    assert (pinned.device, pinned.is_pinned) == ("cpu", device != "cpu")
    np.asarray(pinned)[:] += 1
    there, beside, back = (ingot.Tensor.zeros([8], device=place) for place in (device, device, "cpu"))
    for target, source in [(there, pinned), (beside, there), (beside, beside), (back, beside)]:
        target.copy_from(source)
    assert_same(np.array(back), A + 1)


def test_what_a_tensor_refuses():
    tensor = ingot.Tensor(A, GPU)
    for message, call in {
        r"float32\[4\] cannot be copied into a tensor of float32\[8\]": lambda: tensor.copy_from(A[:4]),
        r"int32\[8\] cannot be copied": lambda: tensor.copy_from(ingot.Tensor(A.view(np.int32))),
        "no device": lambda: tensor.to_device("tpu"),
        "cuda:99|driver|libcuda": lambda: tensor.to_device("cuda:99"),
        "too large": lambda: ingot.Tensor.zeros([2**40, 2**40], device=GPU),
        "negative size": lambda: ingot.Tensor.zeros([-1]),
        "not a float, integer or boolean": lambda: ingot.Tensor(["text"]),
    }.items():
        with pytest.raises(ingot.Error, match=message):
            call()
    with pytest.raises(ValueError, match="needs a copy"):
        np.asarray(tensor, copy=False)
    assert_same(np.array(tensor), A)


@pytest.mark.parametrize("device", ["cpu", "reference", GPU])
def test_the_three_steps(device):
    a = A.copy()
    binding = session(ADD, device).bind({"b": B, "a": a})
    with pytest.raises(ingot.Error, match="execute it first"):
        binding.outputs()
    a[:] = -1
    binding.execute()
    assert_same(binding.fetch()[0], A + B)
    (output,) = binding.outputs()
    assert output.device == name_of(device).replace("reference", "cpu")
    assert_same(np.asarray(output), A + B)
    assert_same(binding.fetch()[0], A + B)


@on_each_device
def test_outputs_that_are_held_are_never_overwritten(device):
    binding, held = session(ADD, device).bind([A, B]), []
    for step in range(6):
        binding.set_input("b", B * step)
        binding.execute()
        held.append(np.asarray(binding.outputs()[0]) if step % 2 else binding.outputs()[0])
    del binding
    assert_same(np.array(held), np.array([A + B * step for step in range(6)]))


def test_a_gpu_s_buffers_are_reused():
    binding, addresses, neighbours = session(ADD, GPU).bind([A, B]), set(), []
    for _ in range(10):
        binding.execute()
        (output,) = binding.outputs()
        addresses.add(output.address)
        # This would take the place of a buffer that had been freed.
        neighbours.append(ingot.Tensor(A, GPU))
    assert len(addresses) == 2


@on_each_device
@pytest.mark.parametrize("place", ["cpu", GPU])
def test_bound_tensors_are_read_and_written_in_each_run(device, place):
    state, step = ingot.Tensor(A, place), ingot.Tensor(B, place)
    binding = session(ADD, device).bind([state, step])
    binding.set_output("sum", state)
    binding.execute()
    step.copy_from(A)
    binding.execute()
    binding.set_output("sum", None)
    binding.execute()
    assert_same(np.array(state), 2 * A + B)
    assert_same(binding.fetch()[0], 3 * A + B)
    assert_same(session(ADD, device).run(None, {"a": state, "b": B})[0], 2 * A + 2 * B)


@on_each_device
def test_an_output_is_the_next_input(device):
    binding = session(ADD, device).bind([A, B])
    for _ in range(4):
        binding.execute()
        binding.set_input("a", binding.outputs()[0])
    assert_same(binding.fetch()[0], A + 4 * B)


@on_each_device
def test_shapes_change_one_input_at_a_time(device):
    binding = session(ADD, device).bind([A, B])
    binding.execute()
    binding.set_input("a", A[:3])
    with pytest.raises(ingot.Error, match="Add"):
        binding.execute()
    binding.set_input("b", B[:3])
    binding.execute()
    assert_same(arrays(binding)[0], (A + B)[:3])
    binding.set_inputs([B, B])
    binding.execute()
    assert_same(arrays(binding)[0], B + B)


@on_each_device
def test_models_that_go_through_the_host(device):
    model = parse("""g (float[n] a, float[n] b, string[1] word)
        => (int64[1,?] places, float[n] same, float[2] fixed, string[1] echo) {
        sum = Add(a, b)
        places = NonZero(sum)
        same = Identity(a)
        fixed = Constant <value = float[2] {1, 2}> ()
        echo = Identity(word)
    }""")
    a = ingot.Tensor(A, device)
    binding, target = session(model, device).bind([a, -A, ["hello"]]), ingot.Tensor.zeros([8], device=device)
    binding.set_output("same", target)
    for values in (A, B, A * (A > 4)):
        a.copy_from(values)
        binding.execute()
        expected = [np.array(np.nonzero(values - A)), values, np.float32([1, 2]), np.array(["hello"], object)]
        for outputs in (binding.fetch(), arrays(binding)):
            for pair in zip(outputs, expected, strict=True):
                assert_same(*pair)
        assert binding.outputs()[0].device == name_of(device)
        assert_same(np.array(target), values)


@on_each_device
def test_a_failed_run_leaves_no_outputs(device):
    binding = session(PICK, device).bind([A, [3]])
    binding.execute()
    binding.set_input("at", [8])
    for step in (binding.execute, binding.outputs, binding.fetch):
        with pytest.raises(ingot.Error, match=r"Gather.*index 8 is out of range"):
            step()
    binding.set_input("at", [5])
    binding.execute()
    assert_same(binding.fetch()[0], A[5:6])


@on_each_device
def test_what_a_binding_refuses(device):
    binding = session(ADD, device).bind([A, B])
    for message, call in {
        '"b" is missing': lambda: binding.set_inputs({"a": B}),
        "takes 2 inputs": lambda: binding.set_inputs([B]),
        '"b" has the wrong type': lambda: binding.set_inputs([B, ingot.Tensor(B.view(np.int32), device)]),
        '"a" has the wrong shape': lambda: binding.set_input("a", B[None]),
        'no input "c"': lambda: binding.set_input("c", B),
        'did you mean "sum"': lambda: binding.set_output("sums", ingot.Tensor(A)),
    }.items():
        with pytest.raises(ingot.Error, match=message):
            call()
    binding.execute()
    assert_same(binding.fetch()[0], A + B)
    binding.set_output("sum", ingot.Tensor(A[:4], device))
    with pytest.raises(ingot.Error, match=r'output "sum": float32\[8\] cannot be copied'):
        binding.execute()


@on_each_device
def test_the_memory_limit_holds(device):
    limited, large = ingot.InferenceSession(ADD, device, max_memory="1MiB"), np.zeros(1 << 19, np.float32)
    with pytest.raises(ingot.Error, match="memory limit"):
        limited.bind([large, large])
    binding = limited.bind([A, B])
    binding.set_input("a", large)
    binding.set_input("b", large)
    with pytest.raises(ingot.Error, match="memory limit"):
        binding.execute()


@on_each_device
def test_threads_share_a_session_and_a_tensor(device):
    shared = ingot.Tensor(A, device)

    def work(number):
        binding = session(ADD, device).bind([shared, B * number])
        for _ in range(10):
            binding.execute()
            assert_same(arrays(binding)[0], A + B * number)
            assert_same(session(ADD, device).run(None, [B * number, shared])[0], A + B * number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@on_each_device
def test_the_summary_counts_each_step(device):
    fresh = ingot.InferenceSession(ADD, device)
    assert fresh.summary() == {"to_device_ms": None, "compute_ms": None, "from_device_ms": None}
    binding = fresh.bind([A, B])
    fresh.run(None, [A, B])
    binding.execute()
    binding.execute()
    binding.fetch()
    summary = fresh.summary()
    assert [step["count"] for step in summary.values()] == [1, 3, 1]
    compute = summary.compute_ms
    assert (compute.total, compute.median) == pytest.approx((sum(compute.recent), np.median(compute.recent)))
    assert compute.min > 0
    fresh.reset_summary()
    assert fresh.summary().compute_ms is None


def test_the_summary_keeps_only_recent_times():
    fresh = ingot.InferenceSession(ADD)
    for _ in range(1500):
        fresh.run(None, [A, B])
    compute = fresh.summary().compute_ms
    assert (compute["count"], len(compute.recent)) == (1500, 1024)
    assert compute.total > sum(compute.recent)


@on_each_device
def test_bench_and_run_time_a_gpu_s_copies(device, scratch):
    (scratch / "add.onnx").write_bytes(ADD)
    data = [{"a": A, "b": B}, {"a": A[:3], "b": B[:3]}]
    (result,) = ingot.bench("add.onnx", data, loop=4, device=device).results
    steps = [result.to_device_ms, result.compute_ms, result.from_device_ms]
    assert sum(step.mean for step in steps) == pytest.approx(result.latency_ms.mean)
    assert [step.min > 0 for step in steps] == [device != "cpu", True, device != "cpu"]

    ingot.run("add.onnx", data, output="out", outfmt="npy", device=device)
    summary = json.loads((scratch / "out_summary.json").read_text())
    steps = [summary[step] for step in ("H2D_latency", "NPU_compute_time", "D2H_latency")]
    assert [step["min"] > 0 for step in steps] == [device != "cpu", True, device != "cpu"]
    for files, feeds in zip(summary["filesinfo"].values(), data, strict=True):
        assert_same(np.load(files["outfiles"][0]), feeds["a"] + feeds["b"])


@on_each_device
def test_inspect_names_the_nodes_that_a_gpu_leaves_to_the_cpu(device):
    model = parse("g (double[2,2] a) => (double[2,2] square) { square = MatMul(a, a) }")
    expected = [] if device == "cpu" else [{"name": "square", "operator": "MatMul"}]
    assert ingot.inspect(model, device=device).plan.left_to_host == expected


def test_devices_describes_just_the_gpus():
    devices = {device.name: device.gpu for device in ingot.devices().devices}
    assert [name for name, gpu in devices.items() if not gpu] == ["cpu", "reference"]
    if GPU == "cuda":
        gpu = devices["cuda:0"]
        assert (bool(gpu.name), float(gpu.compute_capability) >= 8, gpu.memory_bytes > 1 << 30) == (True,) * 3


@needs_real_gpu
@forks
def test_a_forked_child_is_told_that_it_cannot_use_the_gpu():
    binding, tensor = session(ADD, GPU).bind([A, B]), ingot.Tensor(A, GPU)
    binding.execute()
    if (child := os.fork()) == 0:
        try:
            run = session(ADD, GPU).run
            for call in (
                binding.execute,
                tensor.to_host,
                lambda: ingot.Tensor(A, GPU),
                lambda: run([], [A, B]),
            ):
                with pytest.raises(ingot.Error, match="spawn"):
                    call()
            del binding, tensor
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert_same(binding.fetch()[0], A + B)
