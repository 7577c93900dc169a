"""The file of a recording: its bytes, its secrets, its damage, and its place in a bundle."""

import contextlib
import hashlib
import json
import os
import pickle
import shutil
import struct
import subprocess
import threading
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import load, matmul_model, normal
from systems import IS_WINDOWS

from pytest_perfguard import PerfguardError, load_bundle
from pytest_perfguard.api.recording_places import folder_of
from pytest_perfguard.bundle.recordings import renewal
from pytest_perfguard.cli import main

X = normal(6, 5)
SECRET = "s3cr3t-0123456789"
HEADER = 56


def test_recording_twice_gives_the_same_bytes_and_says_what_changed(studio):
    def record(original, cases=(X, X + 1)):
        np.random.seed()
        studio.record(original, cases=cases)
        return studio.file.read_bytes(), studio.news[-1].replace(os.sep, "/")

    first, news = record(np.sin)
    assert news == f"wrote golden/1.recording (2 cases, {len(first) / 1024:.2f} KiB)"
    assert record(np.sin)[1].startswith("kept") and studio.news[-1].endswith("nothing has changed")
    studio.file.unlink()
    assert record(np.sin)[0] == first
    assert record(lambda x: np.sin(x) + 0.5)[1].endswith("): outputs moved by up to 5.0e-01")
    assert record(lambda x: np.sin(x[:1]))[1].endswith("outputs differ in their form, or in what is no number")
    assert "it had 2 cases; other inputs in 1 case" in record(lambda x: np.sin(x[:1]), [X + 2])[1]
    studio.file.write_bytes(b"")
    assert record(np.sin) == (first, news.replace("wrote", "replaced") + ": the old one could not be read")


def test_what_all_cases_share_is_stored_once(studio):
    weights = normal(300, 300)
    studio.record(lambda x, w: x @ w, cases=[normal(300, seed=seed) for seed in range(20)], kwargs={"w": weights})
    each_case = 5 * 300 * 4  # These are the input, the output, its movement, and its truth in twice the width.
    assert studio.file.stat().st_size <= weights.nbytes + 20 * (each_case + 2048)


@pytest.mark.parametrize(
    ("damage", "text"),
    [
        (lambda data: data[:-1], "is damaged: it was cut short or changed"),
        (lambda data: data + b"\n", "is damaged"),
        (lambda data: data.replace(b"\n", b"\r\n"), "as by a conversion of line ends"),
        (lambda data: b"", "does not begin as a recording does"),
        (lambda data: data[:20] + b"\2" + data[21:], "has format 2, and this release reads up to 1"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\r\noid sha256:00\r\n", "`git lfs pull` fetches"),
    ],
)
def test_damage(studio, damage, text):
    studio.record(np.sin, X)
    studio.file.write_bytes(damage(studio.file.read_bytes()))
    with pytest.raises(PerfguardError, match=r"^the recording golden.1\.recording .*\nRecord it\.$") as raised:
        studio.check(np.sin, X)
    assert text in str(raised.value)


def test_no_changed_byte_passes(studio):
    studio.record(abs, -1)
    data = studio.file.read_bytes()
    for at in range(len(data)):
        studio.file.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        with pytest.raises(PerfguardError, match="the recording"):
            studio.check(abs, -1)


def test_a_missing_recording_is_not_made(studio):
    with pytest.raises(PerfguardError, match=r"does not exist\.\nRecord it"):
        studio.check(np.sin, X)
    assert not studio.file.parent.exists()


def blocks_of(data):
    at = HEADER
    while at < len(data):
        arrays, tree = struct.unpack_from("<QQ", data, at)
        at += 16 + arrays + tree
        yield data[at - tree - arrays : at - tree], zlib.decompress(data[at - tree : at])


def forge(file, change):
    """Rewrite the last block, by the format in the docs."""
    data = file.read_bytes()
    *before, last = blocks_of(data)
    packed = [(arrays, zlib.compress(tree)) for arrays, tree in [*before, change(*last)]]
    body = b"".join(struct.pack("<QQ", len(arrays), len(tree)) + arrays + tree for arrays, tree in packed)
    file.write_bytes(data[:24] + hashlib.sha256(body).digest() + body)


def many_copies(arrays, tree):
    start, length, _ = tree.partition(b'"file":"')[2].partition(b'"')[0].decode().split()
    copies = [{"type": "array", "writeable": True, "file": f"{start} {length} {number}"} for number in range(5000)]
    return arrays, json.dumps({"values": {"type": "list", "items": copies}, "secrets": {}}).encode()


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (lambda arrays, tree: (arrays.replace(b"(100000,), }      ", b"(100000000000,), }"), tree), "header that fits"),
        (lambda arrays, tree: (arrays.replace(b"'<f4'", b"'|O' "), tree), "cannot be read"),
        (lambda arrays, tree: (arrays, tree.replace(b'"file":"', b'"file":"9999')), "lies before its tree"),
        (lambda arrays, tree: (arrays, pickle.dumps(print)), "cannot be read"),
        (many_copies, "one case of a recording of this size may use"),
    ],
)
def test_a_strangers_file(studio, change, text):
    x = normal(100_000)
    studio.record(np.sin, x)
    forge(studio.file, lambda *same: same)
    studio.passes(np.sin, x)
    forge(studio.file, change)
    with pytest.raises(PerfguardError, match=text):
        studio.check(np.sin, x)


def all_bytes(file):
    return b"".join(arrays + tree for arrays, tree in blocks_of(file.read_bytes()))


def test_a_secret_is_stored_as_a_mark_and_looked_up(studio, monkeypatch):
    def original(token, names, environment):
        return f"Bearer {token}", names

    def arguments(token):
        return token, np.array([token, "b"]), dict(os.environ)

    monkeypatch.setenv("RECORDED_TOKEN", SECRET)
    monkeypatch.setenv("PLAIN", "nothing-secret")
    studio.record(original, *arguments(SECRET))
    stored = all_bytes(studio.file)
    assert not any(text in stored for text in (SECRET.encode(), SECRET.encode("utf-32-le"), b"nothing-secret"))
    monkeypatch.setenv("RECORDED_TOKEN", "another-secret-value")
    studio.passes(original, *arguments("another-secret-value"))
    monkeypatch.delenv("RECORDED_TOKEN")
    with pytest.raises(PerfguardError, match="the secret in RECORDED_TOKEN, which is not set"):
        studio.check(original, *arguments("x"))


def test_a_secret_among_numbers_is_refused(studio, monkeypatch):
    monkeypatch.setenv("RECORDED_TOKEN", SECRET)
    with pytest.raises(PerfguardError, match=r"cannot be recorded, since it holds the secret in \$RECORDED_TOKEN"):
        studio.record(len, np.frombuffer(SECRET.encode(), np.uint8))
    assert not studio.file.exists()


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_git_leaves_its_line_ends_alone(studio, tmp_path):
    x = np.frombuffer(b"a\r\nb\nc\r\n", np.uint8)
    studio.record(np.copy, x)
    (tmp_path / ".gitattributes").write_text("* text eol=crlf\n")
    subprocess.run("git init -q && git add .", shell=True, cwd=tmp_path, check=True)
    studio.file.unlink()
    subprocess.run("git checkout -q -- .", shell=True, cwd=tmp_path, check=True)
    studio.passes(np.copy, x)


def test_it_is_replaced_though_another_worker_reads_the_old_one(studio):
    studio.record(np.sin, X)
    closing = threading.Timer(1, studio.file.open("rb").close)
    closing.start()
    studio.record(np.cos, X)
    closing.join()
    studio.passes(np.cos, X)


def test_one_that_stays_open_is_whole_either_way(studio, monkeypatch):
    monkeypatch.setattr(renewal, "_SECONDS_TO_WAIT", 0)
    studio.record(np.sin, X)
    refusal = pytest.raises(PerfguardError, match="another program has it open")
    with studio.file.open("rb"), refusal if IS_WINDOWS else contextlib.nullcontext():
        studio.record(np.cos, X)
    studio.passes(np.sin if IS_WINDOWS else np.cos, X)
    assert not list(studio.file.parent.glob("*.partial"))


def test_the_users_own_attributes_stay(studio):
    studio.file.parent.mkdir()
    (studio.file.parent / ".gitattributes").write_text("mine")
    studio.record(np.sin, X)
    assert (studio.file.parent / ".gitattributes").read_text() == "mine"


def test_every_id_has_a_folder_of_its_own_that_windows_takes(monkeypatch):
    monkeypatch.setenv("RECORDED_TOKEN", SECRET)
    ids = [
        "test_a",
        "test_A",
        "con",
        "NUL",
        "T::t[a/b]",
        "T::t[a\\b]",
        't[<>:"|?*]',
        "t[.]",
        "t[ ]",
        "t[é]",
        "t[\udcff]",
    ]
    ids += ["t" * 300, "t" * 301, f"t[{SECRET}]"]
    names = [folder_of(Path("test_it.py"), each).relative_to("__recordings__/test_it").as_posix() for each in ids]
    assert names[0] == "test_a" and len({name.lower() for name in names}) == len(ids)
    assert all(name.replace("-", "_").isidentifier() and name.isascii() and len(name) < 70 for name in names)
    assert not {"con", "nul"} & {name.lower() for name in names} and SECRET[:6] not in names[-1]


def test_a_bundle_holds_the_failing_cases_and_replays_without_the_recording_or_trust(studio, capsys):
    weights = normal(5, 4)
    cases = {("row", number): normal(1, 5, seed=number) for number in range(30)}
    studio.record(lambda x: x @ weights, cases=cases)
    wrong = load("onnxruntime", matmul_model(weights * np.float32([1, 1, 1, 0.2])))
    outcome = studio.check(wrong, cases=cases, min_top1=0.99)
    bundle, whole = outcome.account.bundle, studio.file.stat().st_size
    shutil.rmtree(studio.file.parent)
    assert (bundle / "reference.recording").stat().st_size < whole / 2
    assert main(["replay", str(bundle)]) == 1
    text = capsys.readouterr().out
    assert f"the worst is case {outcome.case!r}" in text and "reproduces" in text
    assert load_bundle(bundle).args[0].shape == (1, 5)


@pytest.mark.parametrize("options", [{}, {"truth": np.sin, "max_error_ratio": 3}])
def test_the_bundle_of_one_example_holds_no_code_of_the_originals(studio, capsys, options):
    studio.record(np.sin, X, **options)
    bundle = studio.check(np.cos, X, **options).account.bundle
    studio.file.unlink()
    assert b"sin" not in (bundle / "code/objects.pkl").read_bytes()
    assert main(["replay", "--trust", str(bundle)]) == 1 and "reproduces" in capsys.readouterr().out
