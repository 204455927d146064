"""The base of an RFlat index that was read or copied. The C ABI does not lend it, but its settings can be reached."""

import functools
from typing import Any, NoReturn

from .._outline import IVF_TAGS, Record
from ._index import TAG_CLASSES, Index
from ._object import lacking

# A view has no handle to cast, so the tag names the kinds that have a cast too.
_CLASSES = {
    **dict.fromkeys(IVF_TAGS, "IndexIVF"),
    **TAG_CLASSES,
    "IxPT": "IndexPreTransform",
    "IwFl": "IndexIVFFlat",
    "IwSq": "IndexIVFScalarQuantizer",
    "IxSQ": "IndexScalarQuantizer",
    "IxHe": "IndexLSH",
}


def _refuse(self: object) -> NoReturn:
    lacking("all but the shape and search settings of the base of an RFlat index that was read or copied")


def _value(name: str) -> property:
    return property(lambda self: self._outline()[name])


class _View:
    """The members that replace those of an index class, to answer from the outline of the owner."""

    _owner: Index
    _depth: int

    _core = cp = quantizer = property(_refuse)
    d, ntotal, is_trained, metric_type, nlist = map(_value, ("d", "ntotal", "is_trained", "metric_type", "nlist"))
    nprobe = _value("nprobe").setter(lambda self, value: self._set("nprobe", value))

    def _outline(self) -> Record:
        return self._owner._outline().layers()[self._depth]

    def _set(self, name: str, value: float) -> None:
        self._owner._set(name, value)

    def _setting(self, name: str) -> int:
        return self._owner._setting(name)

    def make_direct_map(self, new_maintain_direct_map: bool = True) -> None:
        """An RFlat index reconstructs from its own vectors."""


@functools.cache
def _view_class(name: str) -> Any:
    base = Index._classes.get(name, Index)
    members = {key: it for key, it in vars(_View).items() if key[0] == "_" or hasattr(base, key)}
    return type(name, (base,), {key: it for key, it in members.items() if key[:2] != "__"} | {"__module__": __name__})


def base_of(owner: Index) -> Any:
    inner: list[Any] = []
    for depth, layer in reversed(list(enumerate(owner._outline().layers()))[1:]):
        kind = _view_class(_CLASSES.get(layer.tag, "Index"))
        view = kind.__new__(kind)
        view._owner, view._depth, view._parts = owner, depth, inner
        inner = [view]
    return inner[0]
