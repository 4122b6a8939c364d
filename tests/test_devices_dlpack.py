"""Tensors that are shared with numpy and torch through DLPack."""

import gc
import weakref

import numpy as np
import pytest

import ingot
from conformance import GPU
from on_devices import ADD, A, B, name_of, needs_real_gpu, on_each_device, session
from support import DTYPES, assert_same

# About a tenth of a second of a GPU's clock.
DELAY = 200_000_000


class Producer:
    """Offers a tensor through nothing but the protocol."""

    def __init__(self, tensor, device=None):
        self.tensor, self.device = tensor, device

    def __dlpack__(self, **keywords):
        return self.tensor.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.device or self.tensor.__dlpack_device__()


class LegacyProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.tensor.__dlpack__(stream=stream)


each_producer = pytest.mark.parametrize("producer", [Producer, LegacyProducer])


def torch_on(device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("torch has no CUDA")
    return torch


on_torch_s_devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_real_gpu)])


@each_producer
@pytest.mark.parametrize("dtype", DTYPES)
def test_numpy_s_memory_is_shared_both_ways(producer, dtype):
    whole = np.arange(24).astype(dtype).reshape(2, 3, 4)
    for array in (whole, whole[1], whole[1, 2, 3, ...], whole[::2], whole[:1, :1].T, whole[:0, ::2]):
        tensor = ingot.from_dlpack(producer(array))
        back = np.from_dlpack(producer(tensor))
        assert_same(back, array)
        assert tensor.address == back.ctypes.data == array.ctypes.data or array.size == 0


@each_producer
def test_memory_lives_as_long_as_any_borrower(producer):
    array = A.copy()
    owner, tensor = weakref.ref(array), ingot.from_dlpack(producer(array))
    borrowers = [np.from_dlpack(producer(tensor)), producer(tensor).__dlpack__(), np.asarray(tensor)]
    borrowers.append(session(ADD, "cpu").bind([tensor, B]))
    session(ADD, "cpu").run(None, [tensor, B])
    del array, tensor
    while borrowers:
        gc.collect()
        assert owner() is not None
        borrowers.pop()
    assert owner() is None


@on_each_device
@each_producer
def test_a_device_s_memory_is_shared(device, producer):
    original = ingot.Tensor(A, device)
    tensor = ingot.from_dlpack(producer(original))
    assert (tensor.device, tensor.address) == (name_of(device), original.address)
    binding = session(ADD, device).bind([producer(original), B])
    original.copy_from(B)
    binding.execute()
    assert_same(binding.fetch()[0], B + B)
    assert_same(session(ADD, device).run(None, [producer(original), A])[0], B + A)


def test_a_copy_is_made_only_where_it_is_asked_for_or_allowed():
    host, gpu = ingot.Tensor(A), ingot.Tensor(A, GPU)
    copy = np.from_dlpack(host, copy=True)
    assert_same(copy, A)
    assert copy.ctypes.data != host.address
    assert_same(np.from_dlpack(gpu, device="cpu"), A)
    with pytest.raises(BufferError, match="needs a copy"):
        np.from_dlpack(gpu, device="cpu", copy=False)
    with pytest.raises(BufferError, match="cannot be copied to that device"):
        host.__dlpack__(dl_device=(4, 0))


def test_read_only_memory_stays_so():
    array = np.frombuffer(A.tobytes(), np.float32)
    tensor = ingot.from_dlpack(array)
    assert not np.from_dlpack(tensor).flags.writeable
    assert not np.asarray(tensor).flags.writeable
    with pytest.raises(ingot.Error, match="read-only"):
        tensor.copy_from(B)
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__()
    assert_same(session(ADD, "cpu").run(None, [tensor, B])[0], A + B)


def test_what_cannot_be_shared_is_refused():
    capsule = A.__dlpack__()
    assert_same(np.array(ingot.from_dlpack(capsule)), A)
    for message, value in {
        "used already": capsule,
        "has no __dlpack__": [1.0],
        r"strides \[2\] cannot be shared; make it contiguous": A[::2],
        r"strides \[-1\]": A[::-1],
        "no type for": A.astype(np.complex64),
        "not aligned": np.zeros(9, np.uint8)[1:].view(np.float32),
        "native byte order": A.astype(">f4"),
        r"device \(4, 0\)": Producer(A, device=(4, 0)),
    }.items():
        with pytest.raises(ingot.Error, match=message):
            ingot.from_dlpack(value)


@on_torch_s_devices
def test_torch_s_tensors_go_in_and_come_out_without_a_copy(device):
    torch = torch_on(device)
    a = torch.tensor(A, device=device)
    assert ingot.from_dlpack(a).address == a.data_ptr()
    binding = session(ADD, device).bind([a, B])
    a += 1
    binding.execute()
    (output,) = binding.outputs()
    result = torch.from_dlpack(output)
    assert (result.data_ptr(), result.device) == (output.address, a.device)
    del output
    a += 1
    binding.execute()
    del binding
    assert_same(result.cpu().numpy(), A + 1 + B)
    assert_same(session(ADD, device).run(None, {"a": a, "b": torch.tensor(B)})[0], A + 2 + B)


@on_torch_s_devices
def test_torch_s_types_are_kept(device):
    torch = torch_on(device)
    for dtype in (
        torch.bfloat16,
        torch.float16,
        torch.float8_e4m3fn,
        torch.float8_e5m2,
        torch.bool,
        torch.int8,
    ):
        tensor = torch.tensor(A).to(dtype).to(device)
        assert str(dtype).removeprefix("torch.") in repr(ingot.from_dlpack(tensor))
        back = torch.from_dlpack(ingot.Tensor(tensor))
        assert (back.dtype, back.float().tolist()) == (dtype, tensor.cpu().float().tolist())


@on_torch_s_devices
def test_views_of_torch_s_tensors(device):
    torch, add = torch_on(device), session(ADD, device)
    long = torch.arange(16.0, device=device)
    binding = add.bind([long[1:9], B])
    binding.set_output("sum", long[3:11])
    binding.execute()
    assert_same(long[3:11].cpu().numpy(), A + 1 + B)
    with pytest.raises(ingot.Error, match=r'input "a": .* make it contiguous'):
        add.bind([long[::2], B])
    with pytest.raises(ingot.Error, match="detach"):
        add.run(None, [torch.ones(8, device=device, requires_grad=True), B])
    assert_same(add.run(None, [torch.arange(16.0)[::2], B])[0], 2 * A + B)


@needs_real_gpu
def test_torch_s_pinned_memory_is_the_host_s():
    torch = torch_on("cuda")
    pinned = torch.tensor(A).pin_memory()
    assert (ingot.from_dlpack(pinned).device, ingot.from_dlpack(pinned).address) == ("cpu", pinned.data_ptr())
    assert_same(torch.from_dlpack(ingot.Tensor(A).pin()).cuda().cpu().numpy(), A)


@needs_real_gpu
@pytest.mark.parametrize("on_side_stream", [False, True])
def test_torch_s_pending_work_is_awaited_at_an_import(on_side_stream):
    torch, add = torch_on("cuda"), session(ADD, "cuda")
    a = torch.zeros(8, device="cuda") + 0
    add.run(None, [a, B])
    with torch.cuda.stream(torch.cuda.Stream() if on_side_stream else None):
        torch.cuda._sleep(DELAY)
        a += 7
        assert_same(add.run(None, [a, B])[0], B + 7)


@needs_real_gpu
@pytest.mark.parametrize("queued", [False, True])
def test_a_bound_run_follows_the_work_on_torch_s_default_stream(queued):
    torch = torch_on("cuda")
    a = torch.zeros(8, device="cuda") + 0
    binding, stream = session(ADD, "cuda").bind([a, B]), ingot.Stream() if queued else None
    binding.execute(stream)
    binding.fetch()
    torch.cuda._sleep(DELAY)
    a += 7
    binding.execute(stream)
    assert_same(binding.fetch()[0], B + 7)


@needs_real_gpu
@pytest.mark.parametrize("on_side_stream", [False, True])
def test_an_output_is_not_reused_while_torch_has_yet_to_read_it(on_side_stream):
    torch = torch_on("cuda")
    binding, kept = session(ADD, "cuda").bind([A, B]), torch.zeros(8, device="cuda")
    binding.execute()
    with torch.cuda.stream(torch.cuda.Stream() if on_side_stream else None):
        output = torch.from_dlpack(binding.outputs()[0])
        torch.cuda._sleep(DELAY)
        kept.copy_(output)
        del output
    binding.set_input("b", A)
    binding.execute()
    torch.cuda.synchronize()
    assert_same(kept.cpu().numpy(), A + B)
