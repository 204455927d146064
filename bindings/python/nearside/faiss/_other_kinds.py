"""Fast-scan PQ, residual quantizers, NSG and the multi-index. Faiss's choices among its kernels change nothing."""

from .. import _checks, _contents
from ._constants import METRIC_L2
from ._flat import IndexPQ
from ._index import Index, from_factory
from ._ivf import IndexIVF, IndexIVFPQ
from ._object import Object, lacking, positive
from ._quantizers import ProductCoded, product_name, scalar_name


def _fast_scan_name(M: int, nbits: int, bbs: int, residual: bool = False) -> str:
    return f"{product_name(M, nbits)}fs{'r' * residual}_{positive(bbs, 'bbs')}"


def _residual_name(M: int, nbits: int) -> str:
    return f"RQ{positive(M, 'M')}x{positive(nbits, 'nbits')}"


class IndexPQFastScan(ProductCoded):
    implem: int = 0
    qbs: int = 0
    bbs = property(lambda self: self._outline()["bbs"])
    code_size = property(Index.sa_code_size)

    def __init__(self, d: int | IndexPQ, M: int = 32, nbits: int = 4, metric: int = METRIC_L2, bbs: int = 32) -> None:
        """IndexPQFastScan(index_pq, bbs) copies an index with 4 bits a field."""
        if not isinstance(d, IndexPQ):
            self._use(from_factory(d, _fast_scan_name(M, nbits, bbs), metric))
            return
        self._use(from_factory(d.d, _fast_scan_name(d.pq.M, d.pq.nbits, M), d.metric_type))
        self.pq = d.pq
        if d.ntotal > 0:
            self.add(d.reconstruct_n())


class IndexIVFPQFastScan(IndexIVF, ProductCoded):
    implem: int = 0
    qbs: int = 0
    bbs = property(lambda self: self._outline()["bbs"])

    def __init__(
        self,
        quantizer: Index,
        d: int = 32,
        nlist: int | None = None,
        M: int = 0,
        nbits: int = 4,
        metric: int = METRIC_L2,
        bbs: int = 32,
    ) -> None:
        """IndexIVFPQFastScan(index_ivfpq, bbs) copies an index with 4 bits a field."""
        if nlist is not None:
            self._from_code(quantizer, d, nlist, _fast_scan_name(M, nbits, bbs), metric)
            return
        source = _checks.instance(quantizer, IndexIVFPQ, "the index to copy")
        code = _fast_scan_name(source.pq.M, source.pq.nbits, d, source.by_residual)
        self._from_code(source.quantizer, source.d, source.nlist, code, source.metric_type)
        self.pq = source.pq
        self.nprobe = source.nprobe
        if source.ntotal > 0:
            _contents.copy_lists(self._handle, source._handle)


class IndexResidualQuantizer(Index):
    _hits_by_id = True

    code_size = property(Index.sa_code_size)

    def __init__(self, d: int, M: int, nbits: int, metric: int = METRIC_L2) -> None:
        self._use(from_factory(d, _residual_name(M, nbits), metric))


class IndexIVFResidualQuantizer(IndexIVF):
    def __init__(self, quantizer: Index, d: int, nlist: int, M: int, nbits: int, metric: int = METRIC_L2) -> None:
        self._from_code(quantizer, d, nlist, _residual_name(M, nbits), metric)


class IndexIVFPQR(IndexIVF):
    """Every row is ranked by both codes, so `k_factor` changes nothing."""

    k_factor: float = 4.0

    def __init__(
        self, quantizer: Index, d: int, nlist: int, M: int, nbits_per_idx: int, M_refine: int, nbits_per_idx_refine: int
    ) -> None:
        if (nbits_per_idx, nbits_per_idx_refine) != (8, 8):
            lacking("an IndexIVFPQR with other than 8 bits a field")
        self._from_code(quantizer, d, nlist, f"PQ{positive(M, 'M')}+{positive(M_refine, 'M_refine')}", METRIC_L2)


class MultiIndexQuantizer(Index):
    def __init__(self, d: int, M: int, nbits: int) -> None:
        lacking('a MultiIndexQuantizer outside its IVF index; index_factory takes "IMI2x8,Flat" and the like')


class NSG(Object):
    """The graph of an NSG index."""

    def __init__(self, index: "IndexNSG") -> None:
        if not isinstance(index, IndexNSG):
            raise TypeError(f"index must be an NSG index, not {type(index).__name__}")
        self._index = index

    @property
    def search_L(self) -> int:
        return self._index._setting("efSearch")

    @search_L.setter
    def search_L(self, value: int) -> None:
        self._index._set("efSearch", positive(value, "search_L"))


class IndexNSG(Index):
    _kind = "HNSW"

    nsg = property(NSG)


class IndexNSGFlat(IndexNSG):
    def __init__(self, d: int, R: int, metric: int = METRIC_L2) -> None:
        self._use(from_factory(d, f"NSG{positive(R, 'R')}", metric))


class IndexNSGSQ(IndexNSG):
    def __init__(self, d: int, qtype: int, M: int, metric: int = METRIC_L2) -> None:
        self._use(from_factory(d, f"NSG{positive(M, 'M')},{scalar_name(qtype)}", metric))


class IndexNSGPQ(IndexNSG):
    def __init__(self, d: int, pq_m: int, M: int, pq_nbits: int = 8) -> None:
        self._use(from_factory(d, f"NSG{positive(M, 'M')},{product_name(pq_m, pq_nbits)}", METRIC_L2))
