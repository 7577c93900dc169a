"""A small bundle with recomputed hashes takes little memory and time, and gives no traceback."""

import collections
import contextlib
import copy
import datetime
import io
import json
import random
import time
import tracemalloc
import zipfile
from decimal import Decimal
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
from forging import edit_manifest, put
from helpers import bundle_of, compare_assertion, load, matmul_model, normal
from samples import Moments

from pytest_perfguard import load_bundle
from pytest_perfguard.bundle import allowance
from pytest_perfguard.cli import main
from pytest_perfguard.errors import BundleError

X = normal(4, 3)
# Large enough to show in the peak, and small enough that a regression does not take the machine down.
MANY = 3 * 10**7
INPUTS = "inputs/tree.json"


@pytest.fixture(autouse=True)
def small_allowance(monkeypatch):
    monkeypatch.setattr(allowance, "FOR_ANY_BUNDLE", 2**22)
    # A bundle holds our own source, whose growth must not lift the allowance above MANY.
    monkeypatch.setattr(allowance, "_FOR_EACH_BYTE", 16)


@contextlib.contextmanager
def cheaply(what=""):
    start = time.thread_time()
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 2**25, what
    finally:
        tracemalloc.stop()
    assert time.thread_time() - start < 5, what


def sequence(kind, *items):
    return {"type": kind, "items": list(items)}


def made(kind, *arguments):
    return {"type": kind, "arguments": sequence("list", *arguments)}


def mapping(**fields):
    return {"type": "dict", "names": list(fields), "items": list(fields.values())}


def array(name, **more):
    return {"type": "array", "file": f"inputs/{name}.npy", "writeable": True, **more}


def library(library, /, **parts):
    return {"type": "library", "library": library, "parts": parts}


def sparse(form, rows, *arrays):
    arrays = arrays or (array("one"), sequence("tuple", array("one"), array("one")))
    shape = sequence("tuple", rows, MANY + 1)
    return library("scipy.sparse", format=form, kind="array", shape=shape, arrays=sequence("tuple", *arrays))


def tensor(host, layout="strided", dtype="int64"):
    return library("torch", host=host, device="cpu", dtype=dtype, layout=layout, requires_grad=False)


def column(values, dtype=None):
    return mapping(values=values, dtype=dtype)


def objects(*items, dtype="O"):
    return {"type": "items", "dtype": dtype, "shape": [len(items)], "order": "C", "items": list(items)}


def npy(descr, shape, data=b""):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
    return file.getvalue() + data


FILES = {
    "one": npy("<i8", (1,), np.int64(1).tobytes()),
    "far": npy("<i8", (1,), np.int64(MANY).tobytes()),
    "hollow": npy("<f8", (MANY, 0)),
    "block": npy("<f8", (2**14,), bytes(2**17)),
    "text": npy("|S131072", (), b"a" * 2**17),
    "short": npy("<f8", (MANY,), bytes(8)),
    "void": npy("|V0", (10**12,)),
    "wide": npy(f"<U{MANY}", (0,)),
    "fields": npy([("a", [], (MANY,))], (1,)),
    "long-header": b"\x93NUMPY\x02\x00\xff\xff\xff\x7f{",
}
RANGE = made("range", 0, MANY, 1)
RANGE_INDEX = library("pandas", range=sequence("tuple", 0, MANY, 1), name=None)
COLLIDING = [{"type": "big int", "text": hex(number * (2**61 - 1))} for number in range(2000)]
NESTED = json.loads('{"type": "list", "items": [' * 200 + "]}" * 200)
LONG_NUMBER = {"type": "big int", "text": "f" * 100_000}

REFUSED = {
    "set of a range": made("set", RANGE),
    "range as the arguments": {"type": "slice", "arguments": RANGE},
    "bytearray by length": made("bytearray", MANY * 10),
    "fraction with an exponent": {"type": "fraction", "text": f"1e{MANY}"},
    "long division": made("range", 0, {"type": "big int", "text": "f" * 200_000}, LONG_NUMBER),
    "hollow numbers": {"type": "numbers", "array": array("hollow")},
    "numbers many times": sequence("list", *[{"type": "numbers", "array": array("block")}] * 300),
    "scalar many times": sequence("list", *[{"type": "scalar", "array": array("text")}] * 1000),
    "mask by range": {"type": "masked", "data": RANGE, "mask": False},
    "colliding set": made("set", sequence("list", *COLLIDING)),
    "colliding dict": {"type": "dict", "names": COLLIDING, "items": COLLIDING},
    "many fields": {"type": "namedtuple", "names": ["a"] * 20_000, "items": [0] * 20_000},
    "deep nesting": NESTED,
    "state by range": {"type": "RandomState", "state": sequence("tuple", "MT19937", RANGE, 0, 0, 0)},
    "position outside the state": {
        "type": "RandomState",
        "state": sequence("tuple", "MT19937", sequence("tuple", *[1] * 624), MANY, 0, 0),
    },
    "dense as a sparse format": sparse("dense", 2),
    "csr by shape": sparse("csr", MANY, MANY, MANY),
    "csr by coordinates": sparse("csr", MANY),
    "sparse by range": sparse("coo", MANY, RANGE, sequence("tuple", RANGE, RANGE)),
    **{f"{name} file": array(name) for name in ("short", "void", "wide", "fields", "long-header")},
}
REFUSED_WITH_LIBRARIES = {
    "range as a string": objects(RANGE, dtype="T"),
    "tensor by range": tensor(RANGE),
    "widened tensor": tensor(array("block"), dtype="complex128"),
    "jax by range": library("jax", host=RANGE, key=None),
    "cupy by range": library("cupy", host=RANGE),
    "broadcast series": library("pandas", series=column(array("one")), index=RANGE_INDEX, name=None),
    "reindexed frame": library(
        "pandas", frame=sequence("list", column(array("one"))), index=RANGE_INDEX, columns=RANGE_INDEX
    ),
    "range as levels": library("pandas", levels=sequence("list", RANGE_INDEX)),
    "range as bounds": library("pandas", range=RANGE, name=None),
    "range as a column": library("pandas", array=column(RANGE, "Int64")),
    "wide dtype": library("pandas", array=column(array("one"), f"U{MANY}")),
    "wide sparse dtype": library("pandas", array=column(array("one"), f"Sparse[V{MANY}]")),
    "decimal as an integer": library("pandas", array=column(objects({"type": "decimal", "text": "1e999999"}), "int64")),
}


def needing_libraries(cases):
    return [pytest.param(tree, id=name, marks=pytest.mark.full_install) for name, tree in cases.items()]


@pytest.fixture(scope="module")
def plain_bundle(tmp_path_factory):
    bundle = bundle_of(compare_assertion(np.sin, np.cos, X), tmp_path_factory.mktemp("edited")).path
    for name, data in FILES.items():
        put(bundle, f"inputs/{name}.npy", data)
    return bundle


@pytest.fixture
def holding(plain_bundle, everything_imported):
    def edit(tree):
        put(plain_bundle, INPUTS, json.dumps(mapping(args=sequence("tuple", tree), kwargs=mapping())).encode())
        return plain_bundle

    return edit


@pytest.mark.parametrize(
    "tree",
    [*(pytest.param(tree, id=name) for name, tree in REFUSED.items()), *needing_libraries(REFUSED_WITH_LIBRARIES)],
)
def test_what_would_grow_is_refused_by_name(holding, tree):
    bundle = holding(tree)
    with cheaply(), pytest.raises(BundleError, match=r"^inputs/\S+ cannot be read \(ValueError"):
        load_bundle(bundle)


def test_what_is_too_large_only_in_its_layout_comes_back_plain(holding):
    diagonal = sparse("dia", 2, array("one"), sequence("tuple", array("one"), array("far")))
    bundle = holding(sequence("list", array("block", strides=[2**22]), sparse("lil", MANY), diagonal))
    with cheaply():
        strided, *matrices = load_bundle(bundle).args[0]
    assert (strided.shape, strided.strides) == ((2**14,), (8,))
    assert [(each.format, each.nnz) for each in matrices] == [("coo", 1)] * 2


@pytest.mark.full_install
def test_huge_shapes_of_libraries_stay_cheap(holding):
    codes = mapping(codes=array("one"), categories=RANGE_INDEX, ordered=False)
    no_columns = library("pandas", range=sequence("tuple", 0, 0, 1), name=None)
    frame = library("pandas", frame=sequence("list"), index=RANGE_INDEX, columns=no_columns)
    bundle = holding(sequence("list", tensor(sparse("coo", MANY), "sparse_csr"), library("pandas", array=codes), frame))
    with cheaply():
        compressed, categorical, empty = load_bundle(bundle).args[0]
    assert (compressed.is_sparse, list(categorical), empty.shape) == (True, [1], (MANY, 0))


def test_one_file_under_many_spellings(tmp_path):
    bundle = bundle_of(compare_assertion(np.sin, np.cos, X), tmp_path).path
    put(bundle, "inputs/block.npy", FILES["block"])
    names = ["./" * number + "block" for number in range(400)]
    edit_manifest(
        bundle, lambda m: m["files"].update({f"inputs/{n}.npy": m["files"]["inputs/block.npy"] for n in names})
    )
    put(bundle, INPUTS, json.dumps(sequence("list", *map(array, names))).encode())
    with cheaply(), pytest.raises(BundleError, match=r"block.npy cannot be read .*one file under many names"):
        load_bundle(bundle)


@pytest.mark.parametrize(
    ("method", "message"), [(zipfile.ZIP_DEFLATED, f"{INPUTS} .*its JSON"), (zipfile.ZIP_BZIP2, "unusual way")]
)
def test_a_zip_full_of_brackets(holding, tmp_path, method, message):
    bundle = holding([[]] * 10**6)
    with zipfile.ZipFile(tmp_path / "bundle.zip", "w", method) as zipped:
        for path in bundle.rglob("*"):
            zipped.write(path, path.relative_to(bundle), zipfile.ZIP_DEFLATED if path.name == "tree.json" else None)
    with cheaply(), pytest.raises(BundleError, match=message):
        load_bundle(tmp_path / "bundle.zip")


# Mutation

ODD_VALUES = [None, True, -1, 0, MANY, 10**30, 1.5, "", "x", f"1e{MANY}", f"U{MANY}", "lil", "dense", [], [MANY], {}]
ODD_TREES = [RANGE, array("hollow"), array("block"), array("one"), sequence("tuple", MANY, MANY), objects(RANGE)]


def places_in(value):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in list(children)[:30]:
        yield value, key
        yield from places_in(child)


def mutate(document, rng):
    """Change one place, and say how."""
    places = list(places_in(document))
    parent, key = rng.choice(places)
    if rng.random() < 0.1:
        del parent[key]
        return f"{key} removed"
    other, other_key = rng.choice(places)
    parent[key] = copy.deepcopy(rng.choice([rng.choice(ODD_VALUES), rng.choice(ODD_TREES), other[other_key]]))
    return f"{key} = {parent[key]}"


def plain_values():
    return [
        *(
            X[::-1, ::2],
            X.astype(ml_dtypes.bfloat16),
            np.ma.array([1, 2], mask=[0, 1]),
            np.float32(1),
            X.view(np.recarray),
        ),
        *(np.array(["a", None]), [0.5] * 70, {1: b"a"}, {2}, bytearray(2), range(3), slice(2), Moments(1, 2)),
        *(Fraction(1, 3), Decimal(1), 2**70, datetime.timedelta(1), collections.deque([1], 2)),
        *(np.random.default_rng(0), np.random.RandomState(0)),
        *(scipy.sparse.coo_array(X).asformat(form) for form in ("csr", "bsr", "coo", "lil", "dia", "dok")),
    ]


def library_values():
    import jax
    import pandas as pd
    import torch
    from table_samples import MIXED

    dates = pd.Series(pd.period_range("2030-01", periods=2, freq="M"), pd.date_range("2030", periods=2))
    dense = torch.from_numpy(X)
    return [MIXED, MIXED.set_index(["kind", "name"]), dates, dense, dense.to_sparse_csr(), jax.random.key(0)]


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
@pytest.mark.parametrize("values", [plain_values, pytest.param(library_values, marks=pytest.mark.full_install)])
def test_mutated_values_load_or_are_refused(tmp_path, everything_imported, values):
    bundle = bundle_of(compare_assertion(id, abs, *values()), tmp_path).path
    for name in ("hollow", "block", "one"):
        put(bundle, f"inputs/{name}.npy", FILES[name])
    load_bundle(bundle)
    trees, rng, endings = json.loads((bundle / INPUTS).read_text())["items"][0]["items"], random.Random(0), set()
    for _ in range(60):
        tree = copy.deepcopy(sequence("tuple", rng.choice(trees)))
        change = mutate(tree["items"], rng)
        put(bundle, INPUTS, json.dumps(mapping(args=tree, kwargs=mapping())).encode())
        with cheaply(change):
            try:
                load_bundle(bundle)
                endings.add("loaded")
            except BundleError as error:
                assert any(word in str(error) for word in ("inputs/", "outside", "is missing")), change
                endings.add("refused")
    assert endings == {"loaded", "refused"}


@pytest.fixture
def onnx_bundle(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(matmul_model(normal(3, 2)).SerializeToString())
    sides = session, load("numpy", matmul_model(normal(3, 2, seed=1)))
    bundle = bundle_of(compare_assertion(*sides, X), tmp_path).path
    for name in ("hollow", "block", "one"):
        put(bundle, f"inputs/{name}.npy", FILES[name])
    return bundle


@pytest.mark.parametrize("name", ["manifest.json", INPUTS, "outputs/tree.json"])
def test_mutated_bundles_give_no_traceback(onnx_bundle, capsys, name):
    original, rng, statuses = (onnx_bundle / name).read_text(), random.Random(0), set()
    for _ in range(40 if name == "manifest.json" else 15):
        document = json.loads(original)
        change = mutate(document, rng)
        if name == "manifest.json":
            (onnx_bundle / name).write_text(json.dumps(document))
            edit_manifest(onnx_bundle, lambda _: None)
        else:
            put(onnx_bundle, name, json.dumps(document).encode())
        for command in ("show", "replay"):
            statuses.add(status := main([command, str(onnx_bundle)]))
            output, errors = capsys.readouterr()
            assert "Traceback" not in output + errors, change
            assert "perfguard: cannot run (" not in errors, change  # the last resort, which names no file
            assert status != 2 or errors.startswith("perfguard: ") or "cannot run: " in output, change
    assert statuses == {0, 1, 2}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m["result"].pop("backends"), "manifest['result'] lacks 'backends'"),
        (lambda m: m.update(callables=[]), "manifest['callables'] must be of type dict"),
        (lambda m: m["callables"].pop("candidate"), "manifest.json describes a check that cannot run"),
        (lambda m: m["options"].update(threads=5000), "manifest.json asks for 5000 threads"),
        (lambda m: m["files"].pop(INPUTS), "inputs were not captured"),
    ],
)
def test_an_edited_manifest_says_what_is_wrong(onnx_bundle, capsys, change, message):
    edit_manifest(onnx_bundle, change)
    assert main(["replay", str(onnx_bundle)]) == 2
    assert message in capsys.readouterr().err
