"""The structure and settings of an index, read from the start of its file, since the C ABI has no getters for most.

The index is written to a parser that stops the write before the stored vectors. So the cost is that of the trained
values, plus an HNSW index's links or an IVF index's direct map.
"""

import ctypes
import struct
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _abi, _native, _serial
from ._errors import UnsupportedError

T = TypeVar("T")
# Yields a number of bytes to be sent, or minus a number to skip.
Parser: TypeAlias = Generator[int, bytes, T]

FLAT_TAGS = ("IxF2", "IxFI", "IxFl")
ID_MAP_TAGS = ("IxMp", "IxM2")
GRAPH_TAGS = ("IHNf", "IHNs", "IHNp", "IHNr", "IHN2")
NSG_TAGS = ("INSf", "INSs", "INSp")
IVF_RABITQ_TAGS = ("Iwrq", "Iwrr", "Iwrn")
RABITQ_TAGS = ("Ixrq", "Ixrr", "Irfn", *IVF_RABITQ_TAGS)
_IVF_ADDITIVE_TAGS = ("IwRQ", "IwLS", "IwPR", "IwPL")
IVF_TAGS = ("IwFl", "IwSq", "IwPQ", "IwPf", "IwQR", *_IVF_ADDITIVE_TAGS, *IVF_RABITQ_TAGS)
SCALAR_NAMES = {0: "SQ8", 1: "SQ4", 4: "SQfp16", 5: "SQ8_direct", 6: "SQ6", 7: "SQbf16", 8: "SQ8_direct_signed"} | {
    10 + i: f"SQtqmse{bits}" for i, bits in enumerate((1, 2, 3, 4, 8))
}


@dataclass
class Record:
    """One index or transform of the file. The names of its values are Faiss's."""

    tag: str
    values: dict[str, Any] = field(default_factory=dict)
    # The offset in the file of each value.
    offsets: dict[str, int] = field(default_factory=dict)
    # The wrapped index, or an IVF index's quantizer.
    inner: "Record | None" = None
    transforms: list["Record"] = field(default_factory=list)
    # All the bytes of a transform.
    data: bytes = b""

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def layers(self) -> list["Record"]:
        """This index and those that it wraps, outermost first."""
        return [self] if self.inner is None or self.tag in IVF_TAGS else [self, *self.inner.layers()]


class _Reader:
    def __init__(self) -> None:
        self._offset = 0
        self._kept: list[bytes] = []

    def take(self, nbytes: int) -> Parser[bytes]:
        self._offset += nbytes
        data = (yield nbytes) if nbytes else b""
        self._kept.append(data)
        return data

    def fields(self, record: Record, **formats: str) -> Parser[None]:
        for name, code in formats.items():
            record.offsets[name] = self._offset
            (record.values[name],) = struct.unpack(f"<{code}", (yield from self.take(struct.calcsize(f"<{code}"))))

    def arrays(self, record: Record, dtype: Any, *names: str) -> Parser[None]:
        for name in names:
            count = int.from_bytes((yield from self.take(8)), "little")
            record.offsets[name] = self._offset
            record.values[name] = np.frombuffer((yield from self.take(count * np.dtype(dtype).itemsize)), dtype)

    def skip_arrays(self, *element_sizes: int) -> Parser[None]:
        for size in element_sizes:
            if nbytes := size * int.from_bytes((yield from self.take(8)), "little"):
                self._offset += nbytes
                yield -nbytes

    def tag(self) -> Parser[Record]:
        return Record((yield from self.take(4)).decode())

    def transform(self) -> Parser[Record]:
        start = len(self._kept)
        record = yield from self.tag()
        match record.tag:
            case "Pcam":
                yield from self.fields(record, eigen_power="f", epsilon="f", random_rotation="?", balanced_bins="i")
                yield from self.arrays(record, np.float32, "mean", "eigenvalues", "PCAMat")
            case "Viqm":
                yield from self.fields(record, max_iter="i", seed="i")
            case "Viqt":
                yield from self.arrays(record, np.float32, "mean")
                yield from self.fields(record, do_pca="?")
                record.transforms = [(yield from self.transform()), (yield from self.transform())]
            case "VNrm":
                yield from self.fields(record, norm="f")
            case "VCnt":
                yield from self.arrays(record, np.float32, "mean")
            case "RmDT":
                yield from self.arrays(record, np.int32, "map")
        if record.tag in ("LTra", "rrot", "Pcam", "Viqm"):
            yield from self.fields(record, have_bias="?")
            yield from self.arrays(record, np.float32, "A", "b")
        yield from self.fields(record, d_in="i", d_out="i", is_trained="?")
        record.data = b"".join(self._kept[start:])
        return record

    def quantizer(self, record: Record) -> Parser[None]:
        if record.tag in ("IxSQ", "IwSq"):
            yield from self.fields(record, qtype="i", rangestat="i", rangestat_arg="f", _="q", code_size="q")
        else:
            yield from self.fields(record, _="q", M="q", nbits="q")
        yield from self.arrays(record, np.float32, "trained")

    def rabitq(self, record: Record) -> Parser[None]:
        yield from self.fields(record, _="q", code_size="q", quantizer_metric="i")
        record.values["nb_bits"] = 1
        if not record.tag.endswith("q"):
            yield from self.fields(record, nb_bits="q")
        if record.tag == "Irfn":
            yield from self.skip_arrays(4)
            yield from self.fields(record, qb="B", bbs="i")
        elif record.tag == "Iwrn":
            yield from self.fields(record, by_residual="?", _="q", bbs="i")
        elif record.tag in IVF_TAGS:
            yield from self.fields(record, _="q", by_residual="?")

    def skip_codebooks(self) -> Parser[None]:
        yield from self.take(16)
        yield from self.skip_arrays(8)
        yield from self.take(1)
        yield from self.skip_arrays(4)
        yield from self.take(12)

    def additive(self, record: Record) -> Parser[None]:
        """An RQ or LSQ is its codebooks and its settings for training. A product has its own codebooks before those."""
        parts = 1
        if record.tag in ("IwPR", "IwPL"):
            yield from self.skip_codebooks()
            parts = int.from_bytes((yield from self.take(8)), "little")
        for _ in range(parts):
            yield from self.skip_codebooks()
            yield from self.take(8 if record.tag in ("IwRQ", "IwPR") else 69)

    def graph(self, record: Record) -> Parser[None]:
        yield from self.skip_arrays(8)
        yield from self.arrays(record, np.int32, "cum_nneighbor_per_level")
        yield from self.skip_arrays(4, 8, 4)
        yield from self.fields(record, entry_point="i", max_level="i", efConstruction="i", efSearch="i", _="i")

    def lists(self, record: Record) -> Parser[None]:
        yield from self.fields(record, nlist="q", nprobe="q")
        record.inner = yield from self.index(whole=True)
        yield from self.fields(record, direct_map="B")
        yield from self.skip_arrays(8, *[16] * (record["direct_map"] == 2))
        if record.tag in ("IwPQ", "IwPf", "IwQR"):
            yield from self.fields(record, by_residual="?", code_size="q")
        if record.tag == "IwPf":
            yield from self.fields(record, bbs="i", _="20s")
        if record.tag in RABITQ_TAGS:
            yield from self.rabitq(record)
        elif record.tag in _IVF_ADDITIVE_TAGS:
            yield from self.fields(record, code_size="q")
            yield from self.additive(record)
            yield from self.fields(record, by_residual="?")
        elif record.tag != "IwFl":
            yield from self.quantizer(record)
        if record.tag == "IwSq":
            yield from self.fields(record, code_size="q", by_residual="?")

    def index(self, whole: bool = False) -> Parser[Record]:
        """With `whole` it reads to the end of the record, as it must for an IVF index's quantizer."""
        record = yield from self.tag()
        yield from self.fields(record, d="i", ntotal="q", _="16s", is_trained="?", metric_type="i")
        if record["metric_type"] > 1:
            yield from self.fields(record, metric_arg="f")
        if record.tag in GRAPH_TAGS:
            yield from self.graph(record)
            record.values["storage"] = yield from self.index(whole)
        elif record.tag in FLAT_TAGS:
            yield from self.skip_arrays(*[4] * whole)
        elif record.tag in ("IxSQ", "IxPq", "Imiq"):
            yield from self.quantizer(record)
            if whole and record.tag != "Imiq":
                yield from self.skip_arrays(1)
                yield from self.take(9 if record.tag == "IxPq" else 0)
        elif record.tag in NSG_TAGS and whole:
            yield from self.fields(record, _="46s")
            for _ in range(record["ntotal"]):
                while (yield from self.take(4)) != b"\xff" * 4:
                    pass
            yield from self.index(whole)
        elif whole:
            raise UnsupportedError(f"the settings of an IVF index with a quantizer of kind {record.tag} cannot be read")
        elif record.tag in IVF_TAGS:
            yield from self.lists(record)
        elif record.tag in RABITQ_TAGS:
            yield from self.rabitq(record)
        elif record.tag == "IPfs":
            yield from self.quantizer(record)
            yield from self.fields(record, _="i", bbs="i")
        elif record.tag == "IxHe":
            yield from self.fields(record, nbits="i", rotate_data="?", train_thresholds="?")
        elif record.tag in ("IxPT", "IxRF", *ID_MAP_TAGS):
            if record.tag == "IxPT":
                yield from self.fields(record, count="i")
                for _ in range(record["count"]):
                    record.transforms.append((yield from self.transform()))
            record.inner = yield from self.index()
        return record


class _Done(Exception):
    """Stops the write, with the parser's result."""


def _parse(index: _native.Handle, rule: Callable[[_Reader], Parser[Record]], binary: bool = False) -> Record:
    parser = rule(_Reader())
    wanted, got = next(parser), bytearray()
    left = abs(wanted)

    def feed(piece: memoryview) -> None:
        nonlocal wanted, left
        at = 0
        while at < len(piece):
            count = min(left, len(piece) - at)
            if wanted > 0:
                got.extend(piece[at : at + count])
            at, left = at + count, left - count
            if left == 0:
                try:
                    wanted = parser.send(bytes(got))
                except StopIteration as stop:
                    raise _Done(stop.value) from None
                left = abs(wanted)
                got.clear()

    try:
        _serial.write(index, feed, binary=binary)
    except _Done as done:
        record: Record = done.args[0]
        return record
    raise UnsupportedError("the settings of this kind of index cannot be read")


def member_count(index: _native.Handle) -> int:
    return int(_abi.fetch(ctypes.c_size_t, "nearside_index_member_count", index))


def first_member(index: _native.Handle) -> Any:
    """Writing a group would copy it to the host, and its members are alike. The group's handle owns the result."""
    while member_count(index) > 0:
        address = _abi.value(ctypes.c_void_p, "faiss_IndexShards_at", index, 0)
        index = address or _abi.value(ctypes.c_void_p, "faiss_IndexReplicas_at", index, 0)
    return index


def tag_of(index: _native.Handle) -> str:
    return _parse(first_member(index), _Reader.tag).tag


def read(index: _native.Handle) -> Record:
    member = first_member(index)
    outline = _parse(member, _Reader.index)
    # What re-ranks comes after the rows in a file, so the handle tells whether that is the float32 vectors.
    for layer in outline.layers():
        if layer.tag == "IxRF":
            layer.values["flat"] = _abi.is_a("IndexRefineFlat", member)
        if layer.tag not in ("IxPT", *ID_MAP_TAGS):
            break
        getter = "faiss_IndexPreTransform_index" if layer.tag == "IxPT" else "faiss_IndexIDMap_sub_index"
        member = _abi.value(ctypes.c_void_p, getter, member)
    return outline


def _read_bits(reader: _Reader) -> Parser[Record]:
    record = yield from reader.tag()
    yield from reader.fields(record, d="i", code_size="i", ntotal="q", is_trained="?", metric_type="i")
    if record.tag == "IBwF":
        yield from reader.fields(record, nlist="q", nprobe="q")
    elif record.tag == "IBHf":
        yield from reader.graph(record)
    elif record.tag != "IBxF":
        record.inner = yield from _read_bits(reader)
    return record


def tag_of_binary(index: _native.Handle) -> str:
    return _parse(index, _Reader.tag, binary=True).tag


def read_binary(index: _native.Handle) -> Record:
    return _parse(index, _read_bits, binary=True)


def binary_description(outline: Record) -> str:
    if outline.inner is not None:
        return f"IDMap{'2' * (outline.tag == 'IBM2')},{binary_description(outline.inner)}"
    if outline.tag == "IBHf":
        return f"BHNSW{_degree(outline)}"
    return f"BIVF{outline['nlist']}" if outline.tag == "IBwF" else "BFlat"


def _degree(graph: Record) -> int:
    starts: NDArray[np.int32] = graph["cum_nneighbor_per_level"]
    return int(starts[1]) // 2
