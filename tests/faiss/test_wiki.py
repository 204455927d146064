"""Which descriptions of Faiss's wiki exchange files with faiss-cpu in both directions.

They are the forms on the pages "The index factory" and "Guidelines to choose an index", scaled down to 16 dimensions.
"""

import faiss
import numpy as np
import pytest
from test_files import K, library, ours_built, ours_found, ours_read, queries, theirs_built

GUIDELINES = """
    Flat IDMap,Flat HNSW16 IDMap,HNSW16 IVF8,PQ8x4fs,RFlat IVF8,Flat IVF16_HNSW8,Flat OPQ4_8,IVF8,PQ4x4fsr
    OPQ4_8,IVF16_HNSW8,PQ4x4fsr OPQ2_8,IVF8,PQ2np OPQ2_8,IVF16_HNSW8,PQ2np RaBitQ RaBitQ4 RR,IVF8,RaBitQ4
    RR,IVF8,RaBitQfs4
"""
TRANSFORMS = "IDMap2,Flat PCA8,Flat PCAR8,SQ8 PCAW8,Flat PCAWR8,Flat OPQ4,PQ4np RR8,Flat L2norm,Flat ITQ,LSH Pad20,Flat"
LISTS_AND_GRAPHS = """
    IMI2x3,Flat IMI2x3,PQ4np IVF32(PQ8x4np),Flat IVF16(RCQ2x2),Flat HNSW HNSW16_SQ8 HNSW16_PQ8np NSG32 NSG32,SQ8
    NSG32,PQ8np
"""
CODES = """
    PQ4np PQ2x9np PQ8x4fs PQ8x4fs_64 SQ4 SQ8 SQ6 SQfp16 RQ3x4_Nqint8 LSQ3x4_Nqint8 LSH LSHrt LSHr LSHt
    IVF8,PQ2x9np IVF8,PQ8x4fs IVF8,PQ8x4fsr IVF8,SQ4 IVF8,SQ8 IVF8,SQfp16 IVF8,RQ3x4_Nfloat IVF8,LSQ3x4_Nqint8
    SQ4,RFlat SQ4,Refine(PQ4x9np) OPQ4_8,IVF32(IVF2,PQ4x4fs,RFlat),PQ4x4fsr,Refine(OPQ4_16,PQ4np)
"""
SUMS = """
    IMI2x3,PQ2+4 HNSW16_16+PQ4 HNSW16_2x3+PQ4 Residual16,PQ4 Residual2x3,PQ4 RQ1x6_2x4 PRQ2x2x4 PLSQ2x2x4
"""
EXCHANGED = f"{GUIDELINES} {TRANSFORMS} {LISTS_AND_GRAPHS} {CODES} {SUMS}".split()
REFUSED = "SVSVamana32 ZnLattice2x10_6 IVF8,ITQ8,SH2.5"


def probing_all(index):
    """Each library chooses lists in its own way where the quantizer is approximate."""
    if (lists := faiss.try_extract_index_ivf(index)) is not None:
        lists.nprobe = lists.nlist
        probing_all(lists.quantizer)
    return index


def assert_alike(ours, theirs):
    """Some kinds round their distances or have many ties, so a neighbour counts if it or its distance is found."""
    if isinstance(theirs, faiss.Index2Layer):  # Faiss only decodes these.
        decoded, theirs = theirs.reconstruct_n(), faiss.IndexFlatL2(theirs.d)
        theirs.add(decoded)
    (distances, labels), (expected, expected_labels) = ours_found(ours), theirs.search(queries, K)
    found = (labels[:, :, None] == expected_labels[:, None]).any(2) | np.isclose(distances, expected, rtol=1e-4)
    assert found.mean() > 0.8


def test_the_count_in_the_manual():
    assert (len(set(EXCHANGED)), len(REFUSED.split())) == (68, 3)


@pytest.mark.parametrize("description", EXCHANGED)
def test_files_pass_both_ways(description, tmp_path):
    faiss.write_index(theirs := probing_all(theirs_built(description, faiss.METRIC_L2)), str(tmp_path / "theirs"))
    assert_alike(ours_read(tmp_path / "theirs"), theirs)
    ours = ours_built(description, faiss.METRIC_L2)
    if "IVF" in description or "IMI" in description:
        space = library.make("faiss_ParameterSpace_new")
        library.call("faiss_ParameterSpace_set_index_parameters", space, ours, b"nprobe=64")
    library.call("faiss_write_index_fname", ours, bytes(tmp_path / "ours"))
    assert_alike(ours, faiss.read_index(str(tmp_path / "ours")))


@pytest.mark.parametrize("description", REFUSED.split())
def test_the_others_are_refused(description):
    with pytest.raises(RuntimeError, match="is not supported"):
        ours_built(description, faiss.METRIC_L2)
