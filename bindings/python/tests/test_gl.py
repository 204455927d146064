import ctypes
import os
from ctypes import byref, c_int, c_ssize_t, c_uint, c_void_p

import numpy as np
import pytest

import nearside

ARRAY_BUFFER, DYNAMIC_DRAW, TEXTURE_2D, FRAMEBUFFER, RENDERBUFFER = 0x8892, 0x88E8, 0x0DE1, 0x8D40, 0x8D41
COLOR_ATTACHMENT, COLOR_BUFFER_BIT, RGBA, RGBA8, UNSIGNED_BYTE = 0x8CE0, 0x4000, 0x1908, 0x8058, 0x1401
CUDA_DEVICE, PLATFORM_DEVICE, OPENGL_API = 0x323A, 0x313F, 0x30A2


class Gl:
    """Calls EGL and OpenGL by name."""

    def __init__(self):
        self._find = ctypes.CDLL("libEGL.so.1").eglGetProcAddress
        self._find.restype = c_void_p

    def __getattr__(self, name):
        if (address := self._find(name.encode())) is None:
            raise OSError(f"there is no {name}")
        function = ctypes.cast(address, ctypes.CFUNCTYPE(c_void_p))
        function.argtypes = None
        return lambda *arguments: c_void_p(function(*arguments))

    def make(self, kind, target):
        name = c_uint()
        getattr(self, f"glGen{kind}s")(1, byref(name))
        getattr(self, f"glBind{kind}")(target, name)
        return name.value

    def open_context(self, cuda_device):
        devices, count, number = (c_void_p * 32)(), c_int(), c_ssize_t()
        self.eglQueryDevicesEXT(len(devices), devices, byref(count))
        for device in map(c_void_p, devices[: count.value]):
            number.value = -1
            self.eglQueryDeviceAttribEXT(device, CUDA_DEVICE, byref(number))
            if number.value == cuda_device:
                display = self.eglGetPlatformDisplayEXT(PLATFORM_DEVICE, device, None)
                self.eglInitialize(display, None, None)
                self.eglBindAPI(OPENGL_API)
                if context := self.eglCreateContext(display, None, None, None):
                    return display, context
        raise OSError("there is no EGL context on the GPU")


@pytest.fixture
def gl(gpu):
    try:
        gl = Gl()
        display, context = gl.open_context(gpu)
    except OSError as error:
        (pytest.fail if "NEARSIDE_REQUIRE_GL" in os.environ else pytest.skip)(str(error))
    gl.eglMakeCurrent(display, None, None, context)
    yield gl
    gl.eglMakeCurrent(display, None, None, None)
    gl.eglDestroyContext(display, context)


def test_a_missing_context_is_an_error():
    with pytest.raises(nearside.InvalidArgumentError if nearside.device_count() else nearside.NoDeviceError):
        nearside.GlBuffer(1)


def test_a_buffer_is_searched_and_written(gl, flat_on_gpu, rows):
    name, queries = gl.make("Buffer", ARRAY_BUFFER), rows[3:6].copy()
    gl.glBufferData(ARRAY_BUFFER, c_ssize_t(queries.nbytes), queries.ctypes, DYNAMIC_DRAW)
    shared = nearside.GlBuffer(name)
    assert (shared.kind, shared.name, shared.device, nearside.gl_device()) == ("buffer", name, 0, 0)
    with shared.acquired() as buffer:
        vectors = buffer.view(np.float32).reshape((3, 16))
        assert flat_on_gpu.search(vectors, 1)[1].to_numpy().tolist() == [[3], [4], [5]]
        vectors.fill(2.5)
    gl.glGetBufferSubData(ARRAY_BUFFER, c_ssize_t(0), c_ssize_t(queries.nbytes), queries.ctypes)
    assert (queries == 2.5).all()
    with pytest.raises(nearside.InvalidArgumentError, match="released"):
        flat_on_gpu.search(vectors, 1)
    with pytest.raises(nearside.InvalidArgumentError, match="not acquired"):
        shared.release()
    shared.close()
    with pytest.raises(nearside.InvalidArgumentError, match="closed"):
        shared.acquire()


@pytest.mark.parametrize("kind", ["Texture", "Renderbuffer"])
def test_what_opengl_draws_is_an_image(gl, kind):
    name = gl.make(kind, TEXTURE_2D if kind == "Texture" else RENDERBUFFER)
    gl.make("Framebuffer", FRAMEBUFFER)
    if kind == "Texture":
        gl.glTexStorage2D(TEXTURE_2D, 1, RGBA8, 3, 2)
        gl.glFramebufferTexture2D(FRAMEBUFFER, COLOR_ATTACHMENT, TEXTURE_2D, name, 0)
    else:
        gl.glRenderbufferStorage(RENDERBUFFER, RGBA8, 3, 2)
        gl.glFramebufferRenderbuffer(FRAMEBUFFER, COLOR_ATTACHMENT, RENDERBUFFER, name)
    gl.glClearColor(*map(ctypes.c_float, (1, 0, 0, 1)))
    gl.glClear(COLOR_BUFFER_BIT)
    shared = getattr(nearside, f"Gl{kind}")(name)
    with shared.acquired() as image:
        assert image.to_numpy().tolist() == [[[255, 0, 0, 255]] * 3] * 2
        image[1:].fill(9)
    pixels = np.empty((2, 3, 4), np.uint8)
    gl.glReadPixels(0, 0, 3, 2, RGBA, UNSIGNED_BYTE, pixels.ctypes)
    assert pixels.tolist() == [[[255, 0, 0, 255]] * 3, [[9] * 4] * 3]
    with pytest.raises(nearside.InvalidArgumentError, match="released"):
        image.to_numpy()
    shared.close()
