"""However the vectors were saved, the index is the same, or the message says what was found and what was expected."""

import bz2
import gzip
import io
import json
import lzma
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from samples import IDS, QUERIES, VECTORS, counted, nearest, vecs


def written(write, *arguments, **options):
    file = io.BytesIO()
    write(file, *arguments, **options)
    return file.getvalue()


def npy(array, **options):
    return written(np.lib.format.write_array, np.asanyarray(array), **options)


def with_header(text):
    return b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text.encode() + VECTORS.tobytes()


def with_value(value, dtype="f4"):
    changed = VECTORS.astype(dtype)
    changed[700, 5] = value
    return npy(changed)


def stored_in(index, shape):
    """A Flat index ends with its vectors, which the 48 bytes of the trailer follow."""
    return np.frombuffer(Path(index).read_bytes()[:-48][-4 * shape[0] * shape[1] :], np.float32).reshape(shape)


NPY, FVECS, FBIN = npy(VECTORS), vecs(VECTORS, "<f4"), counted(VECTORS, "<f4")
CSV = written(np.savetxt, VECTORS, delimiter=",")

SAME = {
    **{
        f"{np.dtype(dtype).name}{'-big' * (dtype[0] == '>')}-{order}.npy": npy(VECTORS.astype(dtype, order=order))
        for dtype in ["<f2", "<f4", "<f8", "i1", "u1", ">f2", ">f4", ">f8"]
        for order in "CF"
    },
    "version-2.npy": npy(VECTORS, version=(2, 0)),
    "version-3.npy": npy(VECTORS, version=(3, 0)),
    "python-2.npy": with_header("{'descr': '<f4', 'fortran_order': False, 'shape': (1000L, 12L), }\n"),
    "other-writer.npy": with_header('{"shape":(1000,12),"fortran_order":False,"descr":"<f4"}'),
    "no-extension": NPY,
    "really-npy.fvecs": NPY,
    "with spaces, é and 名.npy": NPY,
    "base.fvecs": FVECS,
    "BASE.FVECS": FVECS,
    "base.bvecs": vecs(VECTORS, "u1"),
    "base.fbin": FBIN,
}


@pytest.mark.parametrize("name", SAME)
def test_every_form_gives_the_same_index(nearside, name):
    Path(name).write_bytes(SAME[name])
    nearside.text(["build", name, "-o", "made.index"])
    assert Path("made.index").read_bytes() == Path("flat.index").read_bytes()
    np.testing.assert_array_equal(stored_in("made.index", VECTORS.shape), VECTORS)


@pytest.mark.parametrize(("dtype", "bits"), [("f2", "u2"), ("i1", "u1"), ("u1", "u1")])
def test_every_finite_value_of_a_small_type_is_kept(nearside, dtype, bits):
    values = np.arange(np.iinfo(bits).max + 1).astype(bits).view(dtype)
    values = values[np.isfinite(values)].reshape(-1, 8)
    np.save("all.npy", values)
    nearside.text("build all.npy -o made.index")
    assert stored_in("made.index", values.shape).tobytes() == values.astype(np.float32).tobytes()


@pytest.mark.parametrize("name", ["rows.npy", "columns.npy", "long.fvecs", "long.fbin"])
def test_a_file_of_several_chunks_keeps_its_order(nearside, name):
    long = np.random.default_rng(1).standard_normal((35_001, 3)).astype(np.float32)
    forms = {".npy": npy(np.asfortranarray(long) if "columns" in name else long)}
    forms |= {".fvecs": vecs(long, "<f4"), ".fbin": counted(long, "<f4")}
    Path(name).write_bytes(forms[Path(name).suffix])
    nearside.text(f"build {name} -o made.index")
    np.testing.assert_array_equal(stored_in("made.index", long.shape), long)


def test_a_length_that_looks_like_a_signature_is_read(nearside):
    wide = np.ones((2, 640), np.float32)  # 640 is 80 02, as a pickle starts.
    Path("wide.fvecs").write_bytes(vecs(wide, "<f4"))
    assert nearside.json("build wide.fvecs -o made.index")["dimensions"] == 640


ANY = "vectors of numbers in .npy, .fvecs, .bvecs, .fbin, .f16bin, .u8bin or .i8bin"
TYPES = "vectors of float16, float32, float64, int8 or uint8"
FINITE = "finite numbers in the range of float32"
WRONG = {
    "one-axis.npy": (npy(VECTORS[0]), "float32 of shape (12,)", "two axes, (vectors, dimensions), as from reshape"),
    "images.npy": (npy(VECTORS.reshape(-1, 3, 4)), "float32 of shape (1000, 3, 4)", "two axes"),
    "scalar.npy": (npy(1.5), "float64 of shape ()", "two axes"),
    "no-rows.npy": (npy(VECTORS[:0]), "float32 of shape (0, 12)", "at least one vector"),
    "no-columns.npy": (npy(VECTORS[:, :0]), "float32 of shape (1000, 0)", "a vector in each row, of 1 to 65536"),
    "wide.npy": (npy(np.zeros((1, 65_537), "u1")), "uint8 of shape (1, 65537)", "a vector in each row, of 1 to 65536"),
    "labels.npy": (npy(VECTORS.astype("i8")), "int64 of shape (1000, 12)", TYPES),
    "shorts.npy": (npy(VECTORS.astype("u2")), "uint16 of shape (1000, 12)", TYPES),
    "truth.ivecs": (vecs(VECTORS, "<i4"), "int32 of shape (1000, 12)", TYPES),
    "mask.npy": (npy(VECTORS > 5), "an array of booleans", ANY),
    "complex.npy": (npy(VECTORS.astype("c8")), "an array of complex numbers", ANY),
    "long.npy": (npy(VECTORS.astype(np.longdouble)), "an array of long doubles", ANY),
    "words.npy": (npy([["a", "b"]]), "an array of strings", ANY),
    "dates.npy": (npy(np.zeros((2, 2), "M8[ns]")), "an array of another type ('<M8[ns]')", ANY),
    "bfloat16.npy": (npy(np.zeros((2, 2), "V2")), "an array of raw bytes, as bfloat16", ANY),
    "column.npy": (npy(np.array([[1.0], [1.0, 2.0]], object)), "an array of pickled Python objects", ANY),
    "records.npy": (npy(np.zeros(3, [("id", "i8"), ("vector", "f4", 12)])), "an array of records", ANY),
    "nan.npy": (with_value(np.nan), "NaN in row 700, column 5", FINITE),
    "overflow.npy": (with_value(-np.inf, "f2"), "-inf in row 700, column 5", FINITE),
    "large.npy": (with_value(1e300, "f8"), "1e+300 in row 700, column 5", FINITE),
    "cut.npy": (NPY[:-1], "48127 bytes, so the file is truncated", "48128 for float32 of shape (1000, 12)"),
    "cut-header.npy": (NPY[:50], "50 bytes, so the file is truncated", "a .npy header of at least 128"),
    "saved-twice.npy": (NPY + NPY, "96256 bytes, so more follows the array", "48128 for float32"),
    "future.npy": (NPY[:6] + b"\4" + NPY[7:], "version 4 of the .npy format", "version 1, 2 or 3"),
    "long-header.npy": (b"\x93NUMPY\2\0\xff\xff\xff\xff", "a .npy header of 4294967295 bytes", "at most 1048576"),
    "negative.npy": (NPY.replace(b"(1000", b"(-100"), 'a damaged .npy header, at "-100', "the length of an axis"),
    "no-shape.npy": (with_header("{'descr': '<f4'}"), "a damaged .npy header", "descr, fortran_order and shape"),
    "huge.npy": (
        with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': ({2**62}, 12)}}"),
        f"a header for float32 of shape ({2**62}, 12)",
        "an array that fits in a file",
    ),
    "cut.fvecs": (FVECS[:-4], "51996 bytes, so the file is truncated", "a multiple of 52 for rows of 12 float32"),
    "ragged.fvecs": (FVECS[:52] + vecs(np.ones((1, 25)), "<f4"), "the length 25 before row 1", "12, as before row 0"),
    "really-bvecs.fvecs": (vecs(VECTORS[:13], "u1"), "the length", "12, as before row 0"),
    "really-fvecs.bvecs": (FVECS, "the length", "12, as before row 0"),
    "really-raw.fvecs": (np.ones(9, "f4").tobytes(), "a first row of length 1065353216", "a length from 1 to"),
    "cut.fbin": (FBIN[:1000], "1000 bytes, so the file is truncated", "48008 for float32 of shape (1000, 12)"),
    "stub.fbin": (FBIN[:5], "5 bytes, so the file is truncated", "a header of 8"),
    "empty.npy": (b"", "an empty file", ANY),
    "tofile.npy": (VECTORS.tobytes(), "binary data with no .npy header", ANY),
    "saved.npz": (written(np.savez, VECTORS), "a zip archive, such as a .npz", ANY),
    "base.fvecs.gz": (gzip.compress(FVECS), "gzip data", ANY),
    "gzipped.fvecs": (gzip.compress(FVECS), "gzip data", ANY),
    "base.npy.bz2": (bz2.compress(NPY[:200]), "bzip2 data", ANY),
    "base.npy.xz": (lzma.compress(NPY[:200], preset=0), "xz data", ANY),
    "dumped.npy": (pickle.dumps(VECTORS), "a Python pickle", ANY),
    "table.csv": (CSV, "text, such as CSV", ANY),
    "excel.csv": (CSV.decode().replace("\n", "\r\n").encode("utf-8-sig"), "text, such as CSV", ANY),
    "unicode.txt": (CSV.decode().encode("utf-16"), "text, such as CSV", ANY),
    "lists.json": (json.dumps(QUERIES.tolist()).encode(), "text, such as CSV or JSON", ANY),
    "pointer.fbin": (b"version https://git-lfs.example/spec/v1\nsize 5\n", "a Git LFS pointer", ANY),
    "download.fvecs": (b"<!DOCTYPE html><title>Not found</title>", "a web page", ANY),
    "glove.hdf5": (b"\x89HDF\r\n\x1a\n" + bytes(99), "an HDF5 file", ANY),
    "part.parquet": (b"PAR1\x15\4" + bytes(99), "a Parquet file", ANY),
    "model.safetensors": ((8).to_bytes(8, "little") + b'{"a":{}}', "a safetensors file", ANY),
}


def assert_names(message, name, found, expected):
    assert message.startswith(f"{name}: found {found}")
    assert f"; expected {expected}" in message


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_file_is_named_and_the_old_index_stays(nearside, name):
    data, found, expected = WRONG[name]
    Path(name).write_bytes(data)
    assert_names(nearside.refusal(f"build {name} -o flat.index"), name, found, expected)


def test_a_bad_value_in_a_late_chunk_has_its_row_in_the_file(nearside):
    long = np.zeros((20_000, 12), np.float32)
    long[19_999, 1] = np.nan
    np.save("long.npy", long)
    assert "NaN in row 19999, column 1" in nearside.refusal("build long.npy -o flat.index")
    assert "NaN in row 19999, column 1" in nearside.refusal("search flat.index long.npy -o queries.tsv")


def test_what_is_no_file_is_named(nearside):
    os.mkdir("folder")
    os.mkfifo("pipe")
    assert_names(nearside.refusal("build folder -o x"), "folder", "a folder", ANY)
    assert_names(nearside.refusal("build pipe -o x"), "pipe", "a pipe", "a regular file")
    assert nearside.refusal("build absent.npy -o x") == "cannot read absent.npy: No such file or directory"


@pytest.mark.parametrize("subcommand", ["search", "tune", "bench"])
def test_queries_must_fit_the_index(nearside, subcommand):
    np.save("short.npy", QUERIES[:, :8])
    np.save("turned.npy", QUERIES.T)
    expected = "vectors of 12 dimensions, as in the index"
    assert_names(
        nearside.refusal(f"{subcommand} lists.index short.npy"), "short.npy", "float32 of shape (40, 8)", expected
    )
    assert nearside.refusal(f"{subcommand} lists.index turned.npy").endswith("(transpose it?)")


def test_a_wrong_index_is_named(nearside):
    Path("cut.index").write_bytes(Path("flat.index").read_bytes()[:-9])
    assert_names(nearside.refusal("search queries.npy flat.index"), "flat.index", "an index (are the arguments", ANY)
    for name, cause in [("vectors.npy", "NumPy"), ("cut.index", "truncated"), ("absent", "No such file")]:
        message = nearside.refusal(f"search {name} queries.npy")
        assert message.startswith(f"cannot load {name} as an index: ") and cause in message


@pytest.mark.parametrize("dtype", ["<i8", ">i8", "<u8", "<i4", "<u4", "<i2", "<u2"])
def test_ids_may_be_any_integers(nearside, dtype):
    ids = (min(np.iinfo(dtype).max, 2**63 - 1) - np.arange(1000)).astype(dtype)
    ids[::2] = np.iinfo(dtype).min + np.arange(500)
    np.save("ids.npy", ids)
    nearside.text("build vectors.npy --ids ids.npy -o made.index")
    assert nearside.neighbours("made.index queries.npy")[0].tolist() == ids[nearest()[0]].tolist()


@pytest.mark.parametrize(
    ("data", "found", "expected"),
    [
        (npy(IDS[:-1]), "int64 of shape (999,)", "1000 ids, one for each vector"),
        (npy(IDS[:, None]), "int64 of shape (1000, 1)", "one axis"),
        (npy(IDS.astype("f8")), "float64 of shape (1000,)", "integer ids"),
        (npy(IDS.astype(str)), "an array of strings", "integer ids in .npy"),
        (npy(np.full(1000, 2**63, "u8")), f"the id {2**63} in row 0", "ids in the range of int64"),
        (b"1\n2\n3\n", "text", "integer ids in .npy"),
    ],
    ids=["too few", "a column", "floats", "strings", "too large", "text"],
)
def test_wrong_ids_are_named(nearside, data, found, expected):
    Path("ids.npy").write_bytes(data)
    assert_names(nearside.refusal("build vectors.npy --ids ids.npy -o flat.index"), "ids.npy", found, expected)
