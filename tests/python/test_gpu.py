"""Vulkan and CUDA. The GPU bundle runs this file too, so it needs only NumPy and PyTorch."""

import ctypes
import gc
import os
import weakref

import kiln
import numpy as np
import pytest
import torch
from programs import COPY, GATHER, SAXPY, error_of

BACKENDS = [name for name in ("vulkan", "cuda") if os.environ.get("KILN_TEST_DEVICE", name) == name]
NUMBER = os.environ.get("KILN_TEST_DEVICE_NUMBER", "0")
GRID = np.arange(24, dtype=np.float32).reshape(4, 6)

on_cuda = pytest.mark.skipif("cuda" not in BACKENDS, reason="only another back end is tested")
with_torch_cuda = pytest.mark.skipif(
    not torch.cuda.is_available(), reason="it needs a real GPU, and PyTorch for CUDA"
)


@pytest.fixture(params=BACKENDS)
def gpu(request):
    return kiln.Device(request.param, device=NUMBER)


def test_results_are_where_the_arguments_are(gpu):
    run = gpu.compile(kiln.parse(SAXPY))
    x = np.arange(100, dtype=np.float32)
    from_host = run(x=x, y=torch.ones(100))["y"]
    assert np.array_equal(np.from_dlpack(from_host), 2 * x + 1)
    y = gpu.upload(np.ones(100, np.float32))
    there = run(x=gpu.upload(x), y=y)["y"]
    assert (from_host.device, there.device) == ("cpu", gpu.name)
    assert np.array_equal(np.asarray(there), 2 * x + 1)
    assert np.array_equal(np.from_dlpack(there, device="cpu"), 2 * x + 1)
    assert (np.asarray(y) == 1).all()
    assert error_of(run.bind, x=x, y=y).code == "device-mismatch"
    assert error_of(kiln.evaluate, kiln.parse(SAXPY), x=x, y=y).code == "device-mismatch"


def test_an_op_is_tiled_for_the_device_and_takes_numbers_there(gpu):
    weight = gpu.upload(GRID)
    values = {"weight": weight, "grad": gpu.upload(np.ones_like(GRID)), "lr": 0.5}
    launch = gpu.compile(kiln.op("sgd", **values)).bind(**values)
    launch.start()
    launch.start()
    assert np.array_equal(np.asarray(weight), GRID - 1)


def test_a_fault_is_raised_and_the_device_goes_on(gpu):
    run = gpu.compile(kiln.parse(GATHER))
    assert error_of(run, table=[5], index=[1]).code == "out-of-bounds"
    assert np.asarray(run(table=[5], index=[0])["out"]).tolist() == [5]


def test_an_absent_device_says_so():
    assert error_of(kiln.Device, BACKENDS[0], device="no such card").code == "unavailable"
    assert error_of(kiln.Device, "metal").code == "unknown-name"


class Driver:
    """Another library that uses CUDA, with a stream of its own."""

    def __init__(self):
        self.keep_open = kiln.Device("cuda", device=NUMBER)
        self.ordinal = self.keep_open.zeros("u8", [1]).__dlpack_device__()[1]
        self.library = ctypes.CDLL("libcuda.so.1")
        card, context, self.stream = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_void_p()
        self.call("cuDeviceGet", ctypes.byref(card), self.ordinal)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), card)
        self.call("cuCtxPushCurrent_v2", context)
        self.call("cuStreamCreate", ctypes.byref(self.stream), 1)

    def call(self, name, *arguments):
        assert getattr(self.library, name)(*arguments) == 0

    def read(self, address, count):
        """On its own stream."""
        host = np.empty(count, np.float32)
        self.call(
            "cuMemcpyDtoHAsync_v2",
            host.ctypes,
            ctypes.c_uint64(address),
            ctypes.c_size_t(host.nbytes),
            self.stream,
        )
        self.call("cuStreamSynchronize", self.stream)
        return host.tolist()


def fields_of(capsule):
    """A DLTensor starts with its address, and then its device's kind and number."""
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    start = pointer(capsule, b"dltensor")
    return ctypes.c_uint64.from_address(start), (ctypes.c_int * 2).from_address(start + 8)


class Theirs:
    """That library's tensor, from before DLPack 1.0. The upload is only queued."""

    def __init__(self, driver, values, view=lambda x: x):
        self.driver, self.host, self.view = driver, np.array(values, np.float32), view
        self.address, size = ctypes.c_uint64(), ctypes.c_size_t(self.host.nbytes)
        driver.call("cuMemAlloc_v2", ctypes.byref(self.address), size)
        driver.call("cuMemcpyHtoDAsync_v2", self.address, self.host.ctypes, size, driver.stream)

    def __dlpack_device__(self):
        return 2, self.driver.ordinal

    def __dlpack__(self, stream=None):
        if stream not in (None, -1, self.driver.stream.value):
            self.driver.call("cuStreamSynchronize", self.driver.stream)
        capsule = self.view(self.host).__dlpack__()
        address, device = fields_of(capsule)
        address.value += self.address.value - self.host.ctypes.data
        device[:] = self.__dlpack_device__()
        return capsule


@pytest.fixture(scope="module")
def driver():
    return Driver()


@on_cuda
def test_a_tensor_of_another_stream_is_waited_for_and_used_where_it_lies(driver):
    cuda = kiln.Device("cuda", device=NUMBER)
    y = Theirs(driver, [10, 20])
    launch = cuda.compile(kiln.parse(SAXPY)).bind(x=Theirs(driver, [1, 2]), y=y)
    launch.start()
    capsule = launch.outputs["y"].__dlpack__(stream=driver.stream.value)
    address, device = fields_of(capsule)
    assert (address.value, list(device)) == (y.address.value, [2, driver.ordinal])
    assert driver.read(address.value, 2) == [12, 24]
    assert error_of(cuda.compile(kiln.parse(SAXPY)).bind, x=y, y=y).code == "aliasing"
    assert error_of(kiln.Device("cpu").compile(kiln.parse(SAXPY)), x=y, y=[1, 2]).code == "device-mismatch"


@on_cuda
def test_launches_are_in_order_with_an_adopted_stream_which_is_kept_alive(driver):
    class Stream:
        cuda_stream = driver.stream.value

    stream = Stream()
    is_alive = weakref.ref(stream)
    y = Theirs(driver, [10, 20])
    launch = kiln.Device("cuda", device=NUMBER, stream=stream).compile(kiln.parse(SAXPY)).bind(x=[1, 2], y=y)
    del stream
    launch.start()
    driver.call("cuMemsetD32Async", y.address, 0, ctypes.c_size_t(1), driver.stream)
    launch.start()
    assert driver.read(y.address.value, 2) == [2, 28]
    assert is_alive()
    del launch
    gc.collect()
    assert not is_alive()
    assert error_of(kiln.Device, "cuda", stream="mine").code == "type-mismatch"


@on_cuda
def test_strided_tensors_on_the_card(driver):
    cuda = kiln.Device("cuda", device=NUMBER)
    for view in (np.transpose, lambda x: x[1::2, 2:5]):
        x = Theirs(driver, GRID, view)
        assert np.array_equal(np.asarray(cuda.compile(kiln.parse(COPY))(x=x)["out"]), view(GRID))
        assert np.array_equal(np.asarray(cuda.compile(kiln.op("neg", input=x))(input=x)["out"]), -view(GRID))
        gathered = cuda.compile(kiln.parse(SAXPY))(x=x, y=x)["y"]
        assert gathered.device == "cuda"
        assert np.array_equal(np.asarray(gathered), 3 * view(GRID))


@on_cuda
@with_torch_cuda
def test_pytorchs_tensors_and_streams():
    ordinal = kiln.Device("cuda", device=NUMBER).zeros("u8", [1]).__dlpack_device__()[1]
    with torch.cuda.device(ordinal):
        for stream in (None, torch.cuda.Stream()):
            with torch.cuda.stream(stream):
                x = torch.ones(1 << 24, dtype=torch.bfloat16, device="cuda")
                y = torch.zeros_like(x)
                run = kiln.Device("cuda", device=NUMBER, stream=stream).compile(
                    kiln.parse(SAXPY, overrides={"F": "bf16"})
                )
                launch = run.bind(x=x, y=y)
                for _ in range(4):
                    launch.start()
                    y *= 2
                assert (y == 60).all()
                result = torch.from_dlpack(run(x=x + 1, y=y)["y"])
                assert result.is_cuda
                assert (result == 64).all()
