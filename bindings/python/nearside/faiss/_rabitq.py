"""RaBitQ indexes. Queries are always rounded in one way, so `qb` and `centered` are accepted and change nothing."""

from .. import _checks
from ._constants import METRIC_L2
from ._flat import IndexHNSW
from ._index import Index, from_factory
from ._ivf import IndexIVF
from ._object import Object, lacking, positive
from ._selectors import SearchParameters, SearchParametersIVF


def _code_name(nb_bits: int, bbs: int | None = None) -> str:
    bits = _checks.integer(nb_bits, "nb_bits", 1, 9)
    return f"RaBitQ{bits}" if bbs is None else f"RaBitQfs{bits}_{positive(bbs, 'bbs')}"


class RaBitQuantizer(Object):
    """The shape of an index's codes."""

    def __init__(self, index: Index) -> None:
        if not isinstance(index, Index):
            lacking("a RaBitQuantizer outside an index")
        self._outline = index._outline()

    d = property(lambda self: self._outline["d"])
    nb_bits = property(lambda self: self._outline["nb_bits"])
    code_size = property(lambda self: self._outline["code_size"])


class IndexRaBitQ(Index):
    _hits_by_id = True

    qb: int = 4
    centered: bool = False
    rabitq = property(RaBitQuantizer)

    def __init__(self, d: int, metric: int = METRIC_L2, nb_bits: int = 1) -> None:
        self._use(from_factory(d, _code_name(nb_bits), metric))

    @property
    def code_size(self) -> int:
        return self.sa_code_size()


class IndexRaBitQFastScan(IndexRaBitQ):
    qb = 8
    implem: int = 0
    bbs = property(lambda self: self._outline()["bbs"])

    def __init__(self, d: int, metric: int = METRIC_L2, bbs: int = 32, nb_bits: int = 1) -> None:
        self._use(from_factory(d, _code_name(nb_bits, bbs), metric))


class IndexHNSWRaBitQ(IndexHNSW):
    def __init__(self, d: int, M: int, nb_bits: int = 1, metric: int = METRIC_L2) -> None:
        self._use(from_factory(d, f"HNSW{positive(M, 'M')},{_code_name(nb_bits)}", metric))


class IndexIVFRaBitQ(IndexIVF):
    qb: int = 4
    centered: bool = False
    rabitq = property(RaBitQuantizer)

    def __init__(
        self, quantizer: Index, d: int, nlist: int, metric: int = METRIC_L2, own_invlists: bool = True, nb_bits: int = 1
    ) -> None:
        self._from_code(quantizer, d, nlist, _code_name(nb_bits), metric)


class IndexIVFRaBitQFastScan(IndexIVFRaBitQ):
    qb = 8
    implem: int = 0
    bbs = property(lambda self: self._outline()["bbs"])

    def __init__(
        self,
        quantizer: Index,
        d: int,
        nlist: int,
        metric: int = METRIC_L2,
        bbs: int = 32,
        own_invlists: bool = True,
        nb_bits: int = 1,
    ) -> None:
        self._from_code(quantizer, d, nlist, _code_name(nb_bits, bbs), metric)


class RaBitQSearchParameters(SearchParameters):
    qb: int = 4
    centered: bool = False


class IVFRaBitQSearchParameters(SearchParametersIVF):
    qb: int = 4
    centered: bool = False
