"""OpenGL's buffers, textures and renderbuffers, shared with no copy."""

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Generic, Literal, NoReturn, TypeAlias, TypeVar, get_args

from . import _abi, _checks, _memory, _native, _structs
from ._buffer import Buffer
from ._errors import InvalidArgumentError
from ._formats import RGBA8, ImageFormat, number_of
from ._image import Image
from ._memory import Memory
from ._operands import for_ordering
from ._resources import Resources, or_default
from ._streams import Stream
from ._work import Work

GlKind: TypeAlias = Literal["buffer", "texture", "renderbuffer"]
View = TypeVar("View", Buffer, Image)

GL_TEXTURE_2D = 0x0DE1


def gl_device() -> int:
    """The GPU that runs the calling thread's OpenGL context."""
    return int(_abi.fetch(ctypes.c_int, "nearside_gl_current_device", Resources.default()._handle))


class _GlObject(Generic[View]):
    """A registered object. Its context must be current to make, acquire, release or close it."""

    def __init__(
        self, kind: GlKind, name: int, readonly: bool, resources: Resources | None, options: _structs.GlOptions
    ) -> None:
        options.kind, options.name = number_of(kind, GlKind, "kind"), _checks.integer(name, "name", 1, 2**32 - 1)
        options.read_only, options.device = _checks.instance(readonly, bool, "readonly"), gl_device()
        self._resources, self._options = or_default(resources), options
        self._memory: Memory | None = None
        self._handle: _native.Handle | None = _abi.make(
            "nearside_gl_register", "nearside_gl_free", self._resources._handle, ctypes.byref(options)
        )

    @property
    def kind(self) -> GlKind:
        kinds: tuple[GlKind, ...] = get_args(GlKind)
        return kinds[int(self._options.kind)]

    @property
    def name(self) -> int:
        return int(self._options.name)

    @property
    def target(self) -> int:
        """0 unless it is a texture."""
        return int(self._options.target)

    @property
    def device(self) -> int:
        return int(self._options.device)

    @property
    def is_acquired(self) -> bool:
        return self._memory is not None

    def __reduce__(self) -> NoReturn:
        raise TypeError("an OpenGL object cannot be pickled")

    def acquire(self, *, stream: Stream | None = None) -> View:
        """Takes the object from OpenGL, after the commands issued so far. What it returns is usable until `release`."""
        handle = self._open()
        with Work(self._resources, self.device, stream, []) as work:
            self._hand_over("nearside_gl_acquire", work)
            view, self._memory = self._view(handle)
            work.touch(self._memory)
        return view

    def release(self, *, stream: Stream | None = None) -> None:
        """Gives the object back to OpenGL, after the work on it. Other libraries must drop their views of it first."""
        self._open()
        if (memory := self._memory) is None:
            raise InvalidArgumentError("the object is not acquired")
        if memory.has_unknown_guests:
            self._resources.synchronize(self.device)
        with Work(self._resources, self.device, stream, [for_ordering(memory, None)]) as work:
            self._hand_over("nearside_gl_release", work)
            memory.released, self._memory = True, None

    @contextlib.contextmanager
    def acquired(self, *, stream: Stream | None = None) -> Iterator[View]:
        """`acquire` and `release` around a block."""
        view = self.acquire(stream=stream)
        try:
            yield view
        finally:
            self.release(stream=stream)

    def close(self) -> None:
        """Releases and unregisters the object. Call it before OpenGL deletes the object or its context."""
        if self.is_acquired:
            self.release()
        self._handle = None

    def __del__(self) -> None:
        if (memory := getattr(self, "_memory", None)) is not None:
            memory.released = True

    def _open(self) -> _native.Handle:
        if self._handle is None:
            raise InvalidArgumentError("the object is closed")
        return self._handle

    def _hand_over(self, function: str, work: Work) -> None:
        _abi.call(function, ctypes.byref(ctypes.c_void_p(self._open().address)), 1, _structs.order_on(work.stream))

    def _view(self, handle: _native.Handle) -> tuple[View, Memory]:
        raise NotImplementedError


class GlBuffer(_GlObject[Buffer]):
    """A buffer object, by OpenGL's name for it. Acquiring it gives a Buffer of bytes."""

    def __init__(self, name: int, *, readonly: bool = False, resources: Resources | None = None) -> None:
        super().__init__("buffer", name, readonly, resources, _structs.GlOptions())

    def _view(self, handle: _native.Handle) -> tuple[Buffer, Memory]:
        buffer = Buffer._of_bytes(self._resources, _abi.make("nearside_gl_buffer", "nearside_buffer_free", handle))
        return buffer, buffer._memory


class _GlImage(_GlObject[Image]):
    def _view(self, handle: _native.Handle) -> tuple[Image, Memory]:
        memory = _memory.placeholder(self._resources, self.device)
        return Image._of(_abi.make("nearside_gl_image", "nearside_image_free", handle), memory), memory


class GlTexture(_GlImage):
    """The first `levels` of a texture. Acquiring it gives an Image, whose row 0 is the bottom one."""

    def __init__(
        self,
        name: int,
        format: ImageFormat = RGBA8,
        *,
        target: int = GL_TEXTURE_2D,
        levels: int = 1,
        readonly: bool = False,
        resources: Resources | None = None,
    ) -> None:
        options = _structs.GlOptions(
            format=_checks.instance(format, ImageFormat, "format")._struct(),
            target=_checks.integer(target, "target", 1, 2**32 - 1),
            levels=_checks.integer(levels, "levels", 1, 32),
        )
        super().__init__("texture", name, readonly, resources, options)


class GlRenderbuffer(_GlImage):
    """A renderbuffer with one sample. Acquiring it gives an Image, whose row 0 is the bottom one."""

    def __init__(
        self, name: int, format: ImageFormat = RGBA8, *, readonly: bool = False, resources: Resources | None = None
    ) -> None:
        options = _structs.GlOptions(format=_checks.instance(format, ImageFormat, "format")._struct())
        super().__init__("renderbuffer", name, readonly, resources, options)
