"""Writing bundles safely, and refusing damaged ones."""

import errno
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from forging import edit_manifest, forge
from helpers import Page, bundle_of, compare_assertion, load, matmul_model, normal, save_with_external_data
from samples import FAILING
from systems import needs_symlinks

from pytest_perfguard import PerfguardError, load_bundle
from pytest_perfguard.bundle import archive
from pytest_perfguard.cli import main

X = normal(6, 4)


def mismatch(x=X):
    return compare_assertion(np.sin, np.cos, x)


@pytest.fixture
def bundle(tmp_path):
    model = save_with_external_data(matmul_model(normal(4, 5000)), tmp_path / "m.onnx")
    sides = load("onnxruntime", model), load("numpy", matmul_model(normal(4, 5000, seed=1)))
    return bundle_of(compare_assertion(*sides, X), tmp_path).path


def link_outside(bundle):
    outside = shutil.move(bundle / "inputs/args-0.npy", bundle.parent)
    (bundle / "inputs/args-0.npy").symlink_to(outside)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda b: os.truncate(b / "inputs/args-0.npy", 100), "inputs/args-0.npy is cut short"),
        (lambda b: np.save(b / "inputs/args-0.npy", X + 1), "inputs/args-0.npy has been changed"),
        (lambda b: next(b.glob("models/tensors/*")).unlink(), " is missing from the bundle"),
        (lambda b: os.truncate(b / "manifest.json", 100), "manifest.json is damaged"),
        (lambda b: (b / "manifest.json").write_text("[]"), "manifest.json is damaged"),
        (lambda b: (b / "manifest.json").unlink(), "no manifest.json"),
        (
            lambda b: edit_manifest(b, lambda m: m["options"].update(atol=9), sign=False),
            "manifest.json has been edited",
        ),
        (lambda b: edit_manifest(b, lambda m: m.update(format=2)), "manifest.json has format 2"),
        (lambda b: edit_manifest(b, lambda m: m["files"].update({"../x": {}})), "'../x', which points outside"),
        (lambda b: edit_manifest(b, lambda m: m["files"].update({"C:\\x": {}})), "points outside"),
        (
            lambda b: edit_manifest(b, lambda m: m["callables"]["reference"].update(onnx="../../m.onnx")),
            "points outside",
        ),
        (
            lambda b: forge(b, "models/model-0.onnx", b"tensors/", b"../../x/"),
            "models/model-0.onnx keeps weights",
        ),
        (lambda b: forge(b, "inputs/tree.json", b"inputs/args", b"../args"), "points outside"),
        pytest.param(link_outside, "points outside", marks=needs_symlinks),
        (shutil.rmtree, "does not exist"),
    ],
)
def test_damage_is_refused_by_name(bundle, damage, message, capsys):
    damage(bundle)
    assert main(["replay", str(bundle)]) == 2
    assert message in capsys.readouterr().err


def zipped(bundle, rename=str, extra=()):
    path = bundle.parent / "bundle.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for each in filter(Path.is_file, bundle.rglob("*")):
            file.writestr(rename(each.relative_to(bundle).as_posix()), each.read_bytes())
        for name, data in extra:
            file.writestr(name, data)
    return str(path)


def test_two_onnx_models_need_no_trust_even_after_a_trip_through_windows_and_macos(bundle, capsys):
    for name in ("manifest.json", "report.txt", "inputs/tree.json"):
        (bundle / name).write_bytes(b"\xef\xbb\xbf" + (bundle / name).read_bytes().replace(b"\n", b"\r\n"))
    extra = [("__MACOSX/top/manifest.json", b"\0"), ("top/.DS_Store", b"\0")]
    path = zipped(bundle, lambda name: f"top/{name}".replace("/", "\\"), extra)
    assert main(["replay", path]) == 1
    assert "the output of the candidate (numpy) equals the saved one" in capsys.readouterr().out
    assert np.array_equal(load_bundle(path).args[0], X)


def test_bad_zips(bundle, capsys, monkeypatch):
    assert main(["show", zipped(bundle, extra=[("../escaped", b"")])]) == 2
    assert "'../escaped', which points outside" in capsys.readouterr().err
    os.truncate(path := zipped(bundle), 5000)
    assert main(["show", path]) == 2
    assert "not a whole zip" in capsys.readouterr().err
    monkeypatch.setattr(archive, "LARGEST_UNPACKED", 2**21)
    assert main(["show", zipped(bundle, extra=[("bomb", bytes(2**22))])]) == 2
    assert "at 'bomb'" in capsys.readouterr().err


class Tripwire:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)

    def __deepcopy__(self, memo):
        return self

    def __call__(self, *_):
        return 1


def test_code_runs_only_with_trust(tmp_path, capsys):
    wire = Tripwire(tmp_path / "ran")
    path = str(bundle_of(compare_assertion(wire, lambda _: 2, wire), tmp_path).path)
    assert main(["replay", path]) == 2
    assert "add --trust" in capsys.readouterr().err
    assert main(["show", path]) == 0
    assert "Tripwire" in load_bundle(path).args[0].class_name
    assert not wire.path.exists()
    main(["replay", "--trust", path])
    assert wire.path.exists()


def test_a_cuda_bundle_says_why_it_cannot_run_and_still_shows(bundle, capsys, monkeypatch):
    monkeypatch.setattr("pytest_perfguard.backends.registry._create", lambda name: "no driver")
    edit_manifest(bundle, lambda manifest: manifest["result"].update(backends=["cupy"]))
    assert (main(["replay", str(bundle)]), main(["show", str(bundle)])) == (2, 0)
    assert "ran on cupy, which is unavailable here: no driver" in capsys.readouterr().err


def test_a_rerun_replaces_its_bundle_but_never_a_users_file(tmp_path):
    first = bundle_of(mismatch(), tmp_path).path
    assert bundle_of(mismatch(X + 1), tmp_path).path == first
    assert np.array_equal(load_bundle(first).args[0], X + 1)
    (first / "notes.md").write_text("mine")
    assert bundle_of(mismatch(), tmp_path).path != first
    assert (first / "notes.md").read_text() == "mine"


def test_equal_files_are_stored_once_and_go_with_their_last_bundle(tmp_path):
    large = normal(1_000_000)  # larger than the copy of this package
    one, other = (bundle_of(mismatch(large), tmp_path, test).path / "inputs/args-0.npy" for test in "ab")
    assert one.samefile(other)
    for test in "ab":
        bundle_of(mismatch(), tmp_path, test)
    assert max(path.stat().st_size for path in tmp_path.rglob("*")) < large.nbytes


def test_the_cap_leaves_out_outputs_first_and_says_so(tmp_path):
    large = normal(100_000)
    written = bundle_of(mismatch(large), tmp_path, cap=600_000)
    assert (
        "not captured: the outputs (it does not fit in 586 KiB; raise perfguard_max_bundle_size)"
        in written.notes(tmp_path)[0]
    )
    assert main(["replay", "--trust", str(written.path)]) == 1
    written = bundle_of(mismatch(large), tmp_path, cap=100_000)
    assert "perfguard show" in written.notes(tmp_path)[-1]
    assert (main(["replay", "--trust", str(written.path)]), load_bundle(written.path).args) == (2, None)


@pytest.mark.parametrize(
    "test", ["t.py::" + "x" * 5000, "t.py::../../../x", "t.py::名前[\0\udc80 $(a)*?]", "t.py::CON", ""]
)
def test_any_test_id_makes_a_safe_name(tmp_path, test):
    path = bundle_of(mismatch(), tmp_path, test).path
    assert path.parent == tmp_path / "bundles"
    assert len(path.name) < 70
    assert path.name.replace("-", "").replace("_", "").isalnum() and path.name.isascii()
    assert main(["show", str(path)]) == 0


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_disk_trouble_leaves_nothing_and_never_hides_the_failure(run_tests, pytester, monkeypatch, code):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(np, "save", refuse)
    result = run_tests(FAILING)
    result.stdout.fnmatch_lines(["E*PerfguardFailure: candidate differs*", f"E*not written*{os.strerror(code)}*"])
    assert [path.name for path in (pytester.path / ".perfguard").rglob("*") if path.is_file()] == [".gitignore"]
    (pytester.path / "file").touch()
    run_tests(FAILING, "--perfguard-dir=file/below").stdout.fnmatch_lines(["E*candidate differs*", "E*not written*"])


def test_text_stays_text_and_secrets_stay_out(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("API_TOKEN", "hunter2")
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    nasty = '"""</title><script src=//x>\x1b[2J'
    written = bundle_of(compare_assertion(lambda: {nasty: X}, lambda: {nasty: -X}), tmp_path, f"t.py::{nasty}")
    page = Page((written.path / "report.html").read_text())
    assert nasty in page.text
    assert page.tags.count("svg") == 2
    assert not {"script", "src", "href"} & set(page.tags)
    assert "script" not in (written.path / "repro.py").read_text()
    main(["show", str(written.path)])
    assert "\x1b" not in capsys.readouterr().out
    assert written.manifest["environment"]["variables"]["OMP_WAIT_POLICY"] == "passive"
    assert "hunter2" not in (written.path / "manifest.json").read_text() + page.text
    requirements = (written.path / "requirements.txt").read_text()
    assert f"numpy=={np.__version__}" in requirements
    assert not any(text in requirements for text in ("://", "@", "pytest"))


def test_load_bundle_refuses_what_is_no_bundle(tmp_path):
    with pytest.raises(PerfguardError, match="not a bundle"):
        load_bundle(tmp_path)
