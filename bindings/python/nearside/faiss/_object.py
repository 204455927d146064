"""What all classes of the module share: Faiss's exception types, and attributes that never do nothing."""

import ctypes
import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, NoReturn, ParamSpec, Self, TypeVar, overload

from .. import _abi, _checks, _errors
from .._checks import INT32_MAX

P = ParamSpec("P")
T = TypeVar("T")


class ShapeError(_errors.InvalidArgumentError, AssertionError, RuntimeError):
    """An array of the wrong shape, for which Faiss fails an assertion."""


@functools.cache
def _runtime_error(kind: type) -> type[_errors.Error]:
    def reduce(error: Exception) -> tuple[Any, ...]:
        return _as_runtime_error, (kind, *error.args)

    return type(kind.__name__, (kind, RuntimeError), {"__module__": "nearside", "__reduce__": reduce})


def _as_runtime_error(kind: type, *arguments: object) -> _errors.Error:
    return _runtime_error(kind)(*arguments)


def public(function: Callable[P, T]) -> Callable[P, T]:
    """Makes each nearside.Error of a function a RuntimeError too, which is what Faiss's users catch."""

    @functools.wraps(function)
    def translating(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return function(*arguments, **keywords)
        except _errors.Error as error:
            if isinstance(error, RuntimeError):
                raise
            raise _as_runtime_error(type(error), *error.args).with_traceback(error.__traceback__) from None

    return translating


def lacking(what: str) -> NoReturn:
    raise _errors.UnsupportedError(f"nearside.faiss lacks {what}")


class _Ownership:
    """SWIG's `this`. Parts live as long as anything uses them, so there is no ownership to pass."""

    def disown(self) -> None:
        pass

    def acquire(self) -> None:
        pass

    def own(self, value: bool | None = None) -> bool:
        return True


class _Class(type):
    if not TYPE_CHECKING:

        def __getattr__(cls, name):
            raise AttributeError(f"nearside.faiss lacks {cls.__name__}.{name}")


class Object(metaclass=_Class):
    """The base of every class. Public methods and properties become `public`, and unknown attributes are refused."""

    thisown = True
    referenced_objects: Any = None

    def __init_subclass__(cls) -> None:
        if not cls.__module__.startswith(__package__ or ""):
            return
        for name, member in list(vars(cls).items()):
            if name.startswith("_") and name not in ("__init__", "__setstate__", "__reduce__"):
                continue
            if inspect.isfunction(member):
                setattr(cls, name, public(member))
            elif isinstance(member, property) and member.fget is not None:
                setattr(cls, name, property(public(member.fget), member.fset and public(member.fset)))

    @property
    def this(self) -> _Ownership:
        return _Ownership()

    if not TYPE_CHECKING:  # A type checker would take these to allow every name.

        def __getattr__(self, name):
            if name in ("_core", "_pointer"):
                raise TypeError(f"{type(self).__name__} is abstract: nearside.faiss cannot search or store by itself")
            raise AttributeError(f"nearside.faiss lacks {type(self).__name__}.{name}", name=name, obj=self)

        def __setattr__(self, name, value):
            kind = type(self)
            member = getattr(kind, name, None)
            if isinstance(member, property) and member.fset is None:
                if not _is_same(getattr(self, name), value):
                    raise AttributeError(f"nearside.faiss cannot change {kind.__name__}.{name}")
                return
            ours = kind.__module__.startswith(__package__)
            if ours and not name.startswith("_") and not hasattr(kind, name) and name not in _annotated(kind):
                raise AttributeError(f"nearside.faiss lacks {kind.__name__}.{name}, so setting it would have no effect")
            object.__setattr__(self, name, value)


def _is_same(old: object, new: object) -> bool:
    return old is new or (isinstance(old, int | float) and bool(old == new))


@functools.cache
def _annotated(kind: type) -> set[str]:
    return {name for base in kind.__mro__ for name in inspect.get_annotations(base)}


class Fixed(Generic[T]):
    """A setting of Faiss that has only one value here."""

    def __init__(self, value: T) -> None:
        self._value = value

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> T:
        return self._value

    @public
    def __set__(self, instance: object, value: T) -> None:
        if value != self._value:
            lacking(f"{type(instance).__name__}.{self._name} = {value!r}; it is always {self._value!r}")


class Native(Generic[T]):
    """An attribute that faiss_<kind>_<name> reads. Given a `least` value, faiss_<kind>_set_<name> sets it."""

    def __init__(self, kind: str, convert: Callable[[Any], T], ctype: Any, least: int | None = None) -> None:
        self._kind, self._convert, self._ctype, self._least = kind, convert, ctype, least

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...

    @overload
    def __get__(self, instance: object, owner: type | None = None) -> T: ...

    def __get__(self, instance: Any, owner: type | None = None) -> T | Self:
        if instance is None:
            return self
        return self._convert(_abi.value(self._ctype, f"faiss_{self._kind}_{self._name}", instance._handle))

    @public
    def __set__(self, instance: Any, value: T) -> None:
        given: Any = value
        if self._least is None:
            if given != self.__get__(instance):
                raise AttributeError(f"nearside.faiss cannot change {type(instance).__name__}.{self._name}")
            return
        if self._ctype is ctypes.c_float:
            argument: object = ctypes.c_float(_checks.real(given, self._name))
        else:
            argument = _checks.integer(given, self._name, self._least, INT32_MAX)
        instance._before_change(self._name)
        _abi.run(f"faiss_{self._kind}_set_{self._name}", instance._handle, argument)


def positive(value: int, name: str) -> int:
    return _checks.integer(value, name, 1, INT32_MAX)


class Settings(Object):
    """Plain values, which keywords of the constructor can set."""

    def __init__(self, **settings: Any) -> None:
        for name, value in settings.items():
            setattr(self, name, value)
