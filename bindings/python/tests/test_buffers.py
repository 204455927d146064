import io
import weakref

import numpy as np
import pytest

import nearside
from nearside import Buffer, InvalidArgumentError


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f2", "f4", "i8", "c16"])
def test_values_go_in_and_out(kind, dtype):
    values = (np.arange(24) % 5).astype(dtype).reshape(4, 6)
    buffer = Buffer.copy_of(values.T, kind=kind)
    assert (buffer.shape, buffer.dtype, buffer.nbytes, buffer.kind) == ((6, 4), values.dtype, values.nbytes, kind)
    np.testing.assert_array_equal(buffer.to_numpy(), values.T)
    buffer[2:4].fill(1)
    assert (buffer.to_numpy() == np.where(np.isin(np.arange(6), [2, 3])[:, None], 1, values.T)).all()


def test_views_share_and_keep_the_memory(kind):
    resources = nearside.Resources()

    def live():
        statistics = resources.statistics()
        return sum(
            memory.live_by_purpose["buffers"] for memory in (statistics.device, statistics.pinned, statistics.host)
        )

    buffer = Buffer.copy_of(np.arange(12, dtype=np.int16), kind=kind, resources=resources)
    view = buffer.reshape((-1, 4))[1:].view(np.uint8)
    assert (view.shape, view.address) == ((2, 8), buffer.address + 8)
    del buffer
    assert live() >= 24
    assert view.view(np.int16).to_numpy().tolist() == [[4, 5, 6, 7], [8, 9, 10, 11]]
    del view
    assert live() == 0


def test_copies_between_all_kinds(kind):
    source, target = Buffer.copy_of([1, 2, 3, 4], kind=kind), Buffer(4, np.int64, kind=kind)
    source[:2].copy_to(target[2:])
    target[:2].copy_from(source[2:])
    assert target.to_numpy().tolist() == [3, 4, 1, 2]
    if kind != "host":
        assert Buffer.copy_of(Buffer.copy_of(target), kind=kind).to_numpy().tolist() == [3, 4, 1, 2]


def test_empty_buffers_work(kind):
    buffer = Buffer.copy_of(np.empty((0, 3), np.float32), kind=kind)
    buffer.fill(1)
    assert buffer.to_numpy().shape == (0, 3)
    assert Buffer(5, kind=kind)[4:2].to_numpy().shape == (0,)


@pytest.mark.parametrize(
    ("error", "misuse"),
    [
        (InvalidArgumentError, lambda buffer: buffer.copy_from(np.ones(5, np.int16))),
        (InvalidArgumentError, lambda buffer: buffer.copy_to(np.ones(3, np.int16))),
        (InvalidArgumentError, lambda buffer: buffer.copy_to(np.ones(8, np.int16)[::2])),
        (InvalidArgumentError, lambda buffer: buffer.view("u1").copy_to(bytes(8))),
        (InvalidArgumentError, lambda buffer: buffer[1:].copy_from(buffer[:3])),
        (InvalidArgumentError, lambda buffer: buffer[::2]),
        (InvalidArgumentError, lambda buffer: buffer.reshape(5)),
        (InvalidArgumentError, lambda buffer: buffer.reshape((-1, -1, 4))),
        (InvalidArgumentError, lambda buffer: buffer[:3].view("i4")),
        (InvalidArgumentError, lambda buffer: buffer[1:3].view("i4")),
        (TypeError, lambda buffer: buffer.copy_from(np.ones(4, np.float16))),
        (TypeError, lambda buffer: buffer.copy_to([0, 0, 0, 0])),
        (TypeError, lambda buffer: buffer.view(object)),
        (TypeError, lambda buffer: buffer[0]),
        (TypeError, lambda buffer: buffer.fill("1")),
        (TypeError, lambda buffer: buffer.fill(1, stream=12345)),
        (OverflowError, lambda buffer: buffer.fill(40_000)),
        (OverflowError, lambda buffer: buffer.fill(0.5)),
    ],
)
def test_misuse_is_refused_and_changes_nothing(error, misuse):
    buffer = Buffer.copy_of(np.arange(4, dtype=np.int16), kind="host")
    with pytest.raises(error):
        misuse(buffer)
    assert buffer.to_numpy().tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(("dtype", "value"), [("f2", 1e5), ("bfloat16", 3.4e38), ("f4", -1e39), ("c8", 1e39j)])
def test_a_fill_does_not_overflow_to_infinity(dtype, value):
    buffer = Buffer(1, dtype, kind="host")
    for held in (np.inf, np.nan, 0.1, 0):
        buffer.fill(held)
    with pytest.raises(OverflowError, match="cannot hold"):
        buffer.fill(value)
    assert buffer.to_numpy().tobytes() == bytes(buffer.nbytes)


@pytest.mark.parametrize("shape", [-1, (2**40, 2**40), (0, 2**62, 4), (1,) * 33])
def test_impossible_shapes_are_refused(shape):
    with pytest.raises(InvalidArgumentError):
        Buffer(shape, kind="host")


def test_a_wrapped_array_is_kept_and_written():
    array = np.zeros((4, 3), np.float32)
    alive = weakref.ref(array)
    buffer = Buffer.wrap(array[1:3])
    buffer.fill(2)
    assert array[:, 0].tolist() == [0, 2, 2, 0]
    del array
    assert alive() is not None
    del buffer
    assert alive() is None


def test_a_wrapped_bytearray_cannot_move():
    data = bytearray(b"abc")
    buffer = Buffer.wrap(data)
    with pytest.raises(BufferError):
        data.extend(bytes(1000))
    assert buffer.to_numpy().tobytes() == b"abc"


@pytest.mark.parametrize("array", [np.zeros(8)[::2], np.zeros(8)[::-1], np.zeros((3, 4)).T, np.zeros((3, 4))[:, :2]])
def test_a_strided_array_does_not_wrap(array):
    with pytest.raises(InvalidArgumentError, match="not contiguous"):
        Buffer.wrap(array)


def test_read_only_memory_stays_so():
    buffer = Buffer.wrap(b"abcd")
    with pytest.raises(InvalidArgumentError, match="read-only"):
        buffer[1:].fill(0)
    with pytest.raises(BufferError):
        buffer.__dlpack__()
    assert not np.asarray(buffer).flags.writeable
    assert not buffer.open().writable()


def test_host_memory_is_no_cuda_array():
    array = np.zeros(4)

    class Pretender:
        __cuda_array_interface__ = array.__array_interface__

    with pytest.raises(InvalidArgumentError, match="no GPU knows"):
        Buffer.wrap(Pretender())
    assert not hasattr(Buffer.wrap(array), "__cuda_array_interface__")


@pytest.mark.parametrize("take", [np.from_dlpack, np.asarray])
def test_numpy_shares_and_keeps_the_memory(take):
    resources = nearside.Resources()
    buffer = Buffer.copy_of([[1, 2], [3, 4]], kind="host", resources=resources)
    array = take(buffer[1:])
    buffer.__dlpack__()  # A capsule that nobody takes releases its share too.
    assert array.ctypes.data == buffer.address + 16
    del buffer
    assert resources.statistics().host.live_bytes > 0
    assert array.tolist() == [[3, 4]]
    del array
    assert resources.statistics().host.live_bytes == 0


def test_dlpack_copies_on_request(kind):
    buffer = Buffer.copy_of([1, 2], kind=kind)
    array = np.from_dlpack(buffer, device="cpu", copy=True)
    buffer.fill(0)
    assert array.tolist() == [1, 2]
    with pytest.raises(BufferError):
        buffer.__dlpack__(dl_device=(4, 0))


@pytest.mark.parametrize("versioned", [False, True])
def test_any_dlpack_producer_wraps(versioned):
    source = Buffer((2, 3), "bfloat16", kind="host")
    source.fill(1.5)

    class Producer:
        __dlpack_device__ = staticmethod(source.__dlpack_device__)
        __dlpack__ = staticmethod(source.__dlpack__ if versioned else lambda stream: source.__dlpack__())

    buffer = Buffer.wrap(Producer())
    assert (buffer.address, buffer.shape, buffer.dtype) == (source.address, (2, 3), source.dtype)
    index = nearside.Index(3, device="cpu")
    index.add(Producer())
    assert index.reconstruct(1).tolist() == [1.5] * 3


def test_a_buffer_is_a_file(kind):
    buffer = Buffer.copy_of(b"........", kind=kind)
    with buffer.open() as file:
        assert (file.write(b"abc"), file.seek(-2, io.SEEK_END), file.write(b"y")) == (3, 6, 1)
        with pytest.raises(InvalidArgumentError, match="room for 1"):
            file.write(b"zz")
        with pytest.raises(InvalidArgumentError):
            file.seek(9)
        file.seek(1)
        assert (file.read(2), file.tell(), file.read(), file.read(1)) == (b"bc", 3, b"...y.", b"")
    with pytest.raises(ValueError, match="closed"):
        file.read(1)


def test_the_host_reaches_all_but_device_memory(gpu):
    for kind in ("pinned", "managed"):
        buffer = Buffer.copy_of([1, 2], kind=kind)
        np.asarray(buffer)[0] = 5
        assert Buffer.copy_of(buffer).to_numpy().tolist() == [5, 2]
    with pytest.raises(TypeError, match="to_numpy"):
        np.asarray(Buffer(4))


def test_only_managed_memory_migrates(gpu):
    buffer = Buffer.copy_of([1, 2], kind="managed")
    for target in (gpu, "cpu"):
        buffer.migrate(target)
        assert buffer.to_numpy().tolist() == [1, 2]
    with pytest.raises(nearside.UnsupportedError):
        Buffer(4).migrate("cpu")
