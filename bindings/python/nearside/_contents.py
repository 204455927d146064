"""What an index is and holds, and merging two indexes. The caller keeps changes away while ids or rows are listed."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _abi, _native, _outline
from ._errors import InvalidArgumentError, UnsupportedError
from ._memory import CPU
from ._outline import FLAT_TAGS, ID_MAP_TAGS, IVF_TAGS, Record

_DESCRIPTION_BYTES = 2048


def description(index: _native.Handle) -> str:
    """The factory string of an index like this one."""
    text = ctypes.create_string_buffer(_DESCRIPTION_BYTES)
    _abi.call("nearside_index_describe", index, text, len(text))
    return text.value.decode()


def setting(index: _native.Handle, name: str) -> int:
    """The value of a setting of ParameterSpace, or 0 if the index has none of that name."""
    try:
        return int(_abi.fetch(ctypes.c_double, "nearside_index_setting", index, name.encode()))
    except UnsupportedError:
        return 0


def _as_one(index: _native.Handle) -> _native.Handle:
    """A group keeps its ids to itself, so they are read from a copy."""
    if _outline.member_count(index) == 0:
        return index
    return _abi.make("nearside_index_copy", "faiss_Index_free", index, CPU, None)


def _past_transforms(index: Any) -> Any:
    """The result is borrowed from `index`."""
    while _abi.is_a("IndexPreTransform", index):
        index = _abi.value(ctypes.c_void_p, "faiss_IndexPreTransform_index", index)
    return index


def list_ids(index: Any, number: int) -> NDArray[np.int64]:
    found = np.empty(_abi.value(ctypes.c_size_t, "faiss_IndexIVF_get_list_size", index, number), np.int64)
    if len(found) > 0:
        _abi.run("faiss_IndexIVF_invlists_get_ids", index, number, found)
    return found


def ids(index: _native.Handle) -> NDArray[np.int64]:
    found = np.empty(_native.index_size(index), np.int64)
    _abi.fetch(ctypes.c_int64, "nearside_index_ids", index, len(found), found)
    return np.sort(found) if _abi.is_a("IndexIVF", _past_transforms(_outline.first_member(index))) else found


def has(index: _native.Handle, id: int) -> bool:
    return bool(_abi.fetch(ctypes.c_uint8, "nearside_index_contains", index, 1, np.array([id], np.int64)))


def _keeps_floats(outline: Record) -> bool:
    """Whether reconstruction gives the vectors as they were added, or at unit length."""
    for layer in outline.layers():
        if any(transform.tag != "VNrm" for transform in layer.transforms):
            return False
        if layer.tag in (*FLAT_TAGS, "IwFl", "IHNf", "INSf", "IxRF"):
            return bool(layer.values.get("flat", True))
    return False


def _scales(outline: Record) -> bool:
    return any(transform.tag == "VNrm" for layer in outline.layers() for transform in layer.transforms)


def _plain_code(outline: Record) -> object:
    """What decides the codes of an SQ or PQ index with no lists or transforms. Encoding what it decodes is exact."""
    *wrappers, code = outline.layers()
    if code.tag not in ("IxSQ", "IxPq") or any(layer.tag not in ID_MAP_TAGS for layer in wrappers):
        return None
    return [code.values.get(name) for name in ("qtype", "M", "nbits")], code["trained"].tobytes()


def _takes_ids(outline: Record) -> bool:
    tags = [layer.tag for layer in outline.layers() if layer.tag != "IxPT"]
    return tags[0] in ID_MAP_TAGS + IVF_TAGS


def rows_to_merge(
    target: _native.Handle, source: _native.Handle
) -> tuple[NDArray[np.float32], NDArray[np.int64] | None]:
    """The vectors of `source`, with its ids if it has its own, provided that `target` can take them with no loss."""
    source = _as_one(source)
    ours, theirs = _outline.read(target), _outline.read(source)
    for name, word in ("d", "dimension"), ("metric_type", "metric"):
        if ours[name] != theirs[name]:
            raise InvalidArgumentError(f"other differs from this index in its {word}")
    if _scales(ours) != _scales(theirs):
        raise InvalidArgumentError("only one of the two indexes scales its vectors to unit length")
    if _takes_ids(ours) != _takes_ids(theirs):
        raise InvalidArgumentError("one of the two indexes has ids of its own, and the other numbers its vectors")
    if not _keeps_floats(theirs) and (_plain_code(theirs) is None or _plain_code(theirs) != _plain_code(ours)):
        raise UnsupportedError(
            "merging would encode the vectors of other a second time, and lose accuracy; codes merge only between "
            "indexes with the same description and training"
        )
    labels = ids(source)
    rows = np.empty((len(labels), ours["d"]), np.float32)
    inner = _past_transforms(source)
    if _abi.is_a("IndexIVF", inner):
        if len(np.unique(labels)) < len(labels):
            raise UnsupportedError("other repeats an id, so it merges only into an IVF index with its centroids")
        for label, row in zip(labels.tolist(), rows, strict=True):
            _abi.call("faiss_Index_reconstruct", inner, label, row)
    elif len(labels) > 0:
        if _abi.is_a("IndexIDMap", inner):
            inner = _abi.value(ctypes.c_void_p, "faiss_IndexIDMap_sub_index", inner)
        _abi.call("faiss_Index_reconstruct_n", inner, 0, len(labels), rows)
    return rows, labels if _takes_ids(theirs) else None


def copy_lists(target: _native.Handle, source: _native.Handle) -> bool:
    """Copies the codes of one IVF index to another. Returns False if the vectors must be added instead."""
    if not (_abi.is_a("IndexIVF", target) and _abi.is_a("IndexIVF", source)):
        return False
    by_list_number = 4
    lists = _abi.value(ctypes.c_size_t, "faiss_IndexIVF_nlist", source)
    try:
        _abi.call("faiss_IndexIVF_copy_subset_to", source, target, by_list_number, 0, lists)
    except InvalidArgumentError:  # The training differs.
        if not _abi.is_a("IndexIVFFlat", source):
            raise
        return False
    return True


def copy_codes(target: _native.Handle, source: _native.Handle) -> bool:
    """Merges two indexes of one kind and training, with any links. False if the vectors must be added instead."""
    try:
        _abi.call("nearside_index_merge", target, source)
    except (InvalidArgumentError, UnsupportedError):
        return False
    return True
