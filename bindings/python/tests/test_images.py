import numpy as np
import pytest

import nearside
from nearside import Image, ImageFormat

FLOATS = ImageFormat("r", "float32")

HALVE = """
extern "C" __global__ void halve(cudaTextureObject_t from, cudaSurfaceObject_t to) {
  surf2Dwrite(tex2D<float>(from, 2 * threadIdx.x + 1, 2 * blockIdx.x + 1), to, 4 * threadIdx.x, blockIdx.x);
}
"""


def texels_for(region, seed=0):
    format = region.format
    return np.random.default_rng(seed).integers(0, 100, (*region.shape, format.channels)).astype(format.dtype)


def test_formats_and_samplers_need_no_gpu():
    half = ImageFormat("rg", "float16")
    assert (half.channels, half.dtype, half.itemsize, ImageFormat("srgba").itemsize) == (2, np.float16, 4, 4)
    assert ImageFormat("r", "snorm16").dtype == np.int16
    assert nearside.Sampler(normalized=True, addressing="mirror").addressing == "mirror"
    with pytest.raises(nearside.InvalidArgumentError, match="'rgb'"):
        ImageFormat("rgb")
    with pytest.raises(nearside.InvalidArgumentError, match="UNORM8"):
        ImageFormat("srgba", "float32")
    with pytest.raises(nearside.InvalidArgumentError, match="normalised"):
        nearside.Sampler(addressing="repeat")
    with pytest.raises(nearside.OverBudgetError):
        nearside.Sampler(resources=nearside.Resources(host_budget=0))
    with pytest.raises(nearside.InvalidArgumentError, match="number of axes"):
        Image(4, layered=True)


@pytest.mark.parametrize(
    ("shape", "layered", "smaller"),
    [((9,), False, (4,)), ((5, 9), False, (2, 4)), ((3, 5, 9), False, (1, 2, 4)), ((3, 9), True, (3, 4))]
    + [((3, 5, 9), True, (3, 2, 4))],
)
def test_every_format_makes_a_round_trip(gpu, shape, layered, smaller):
    formats = nearside.image_formats()
    assert len(set(formats)) == 37
    for format in formats:
        image = Image(shape, format, layered=layered, levels=2)
        assert (image.shape, image.level(1).shape, image.layered, image.levels) == (shape, smaller, layered, 2)
        for region in (image, image.level(1)):
            region.copy_from(texels_for(region))
        for region in (image, image.level(1)):
            np.testing.assert_array_equal(region.to_numpy(), texels_for(region))


@pytest.mark.parametrize("shape", [(4, 6, 8), (6, 8)])
@pytest.mark.parametrize("layered", [False, True])
def test_regions_follow_numpy(gpu, shape, layered):
    image, box = Image(shape, layered=layered), np.s_[1:3, 2:-1]
    model, other = texels_for(image), texels_for(image, 1)
    image.copy_from(nearside.Buffer.copy_of(model))
    for source in (other[box], other[box][::-1]):
        image[box].copy_from(source)
        model[box] = source
        np.testing.assert_array_equal(image.to_numpy(), model)
    image[2:][:1].fill((1, 2, 3, 4))
    model[2:3] = 1, 2, 3, 4
    image[:1].copy_from(image[-1:])
    model[:1] = model[-1:]
    with image[box].map() as mapped:
        mapped += 1
    model[box] += 1
    np.testing.assert_array_equal(image.to_numpy(), model)
    wanted = other.copy()
    wanted[box] = model[box]
    image[box].copy_to(other[box])
    np.testing.assert_array_equal(other, wanted)


def test_bad_arrays_and_regions_are_refused(gpu):
    image = Image((4, 4))
    with pytest.raises(TypeError, match="stored as uint8"):
        image.copy_from(np.zeros((4, 4, 4), np.float32))
    with pytest.raises(nearside.InvalidArgumentError, match="must have"):
        image.copy_from(np.zeros((4, 4, 3), np.uint8))
    with pytest.raises(nearside.InvalidArgumentError, match="strides"):
        image.copy_to(np.zeros((4, 4, 4), np.uint8)[::-1])
    with pytest.raises(nearside.InvalidArgumentError, match="not be empty"):
        image[4:]
    with pytest.raises(nearside.InvalidArgumentError, match="overlap"):
        image[:2].copy_from(image[1:3])
    with pytest.raises(OverflowError):
        image.fill(256)


def test_a_kernel_samples_a_buffer_into_a_level(gpu):
    rows = np.random.default_rng(0).integers(0, 100, (4, 16)).astype(np.float32)
    source = Image.over(nearside.Buffer.copy_of(rows), (4, 6), FLOATS, row_pitch=64)
    target = Image((4, 6), FLOATS, levels=2)
    kernel = nearside.Kernel(nearside.Program(HALVE), "halve")
    kernel.launch(2, 3, source.texture(nearside.Sampler(filter="linear")), target.surface(1))
    del source
    np.testing.assert_allclose(target.level(1).to_numpy()[..., 0], rows[:, :6].reshape(2, 2, 3, 2).mean((1, 3)), 1e-5)


def test_a_tensor_is_copied_in_stream_order(torch):
    image, stream = Image((64, 64), FLOATS), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10_000_000)
        tensor = torch.arange(64 * 100, dtype=torch.float32, device="cuda").reshape(64, 100)[:, :64]
        image.copy_from(tensor, stream=stream)
    np.testing.assert_array_equal(image.to_numpy()[..., 0], np.arange(6400).reshape(64, 100)[:, :64])


def test_an_image_is_counted(gpu):
    resources = nearside.Resources(device_budget=1 << 20)
    image = Image((256, 256), resources=resources)
    assert resources.statistics().device.live_by_purpose["buffers"] == image.nbytes == 1 << 18
    with pytest.raises(nearside.OverBudgetError):
        Image((512, 512), resources=resources)
    image.fill(7)
    del image
    assert resources.allocated_bytes() == 0
