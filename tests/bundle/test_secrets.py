"""No file that we write holds a secret of the environment, and a replay looks each up again."""

import json
import os
import pickle
import types
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import bundle_of, command, compare_assertion

from pytest_perfguard import load_bundle
from pytest_perfguard.cli import main
from pytest_perfguard.redaction import Secrets

TOKEN = "made-up-7f3a91c2e5b84d06a1"
X = np.arange(5.0)


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", TOKEN)


def secret():
    return os.environ["DEPLOY_TOKEN"]


def leaks(folder, text=TOKEN):
    """Half of a secret counts too, as when a message is cut short."""
    parts = text[: max(len(text) // 2, 7)], text[-max(len(text) // 2, 7) :]
    forms = [form for part in parts for form in (part.encode(), part.encode("utf-32-le"), part.encode().hex().encode())]
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    assert files
    return [path for path in files if any(form in bytes(path) + path.read_bytes() for form in forms)]


def replay(bundle, capsys):
    status = main(["replay", "--trust", str(bundle)])
    return status, "".join(capsys.readouterr())


class Text(str):
    pass


HOLDERS = {
    "a string": lambda text: text,
    "a longer string": lambda text: f"Bearer {text}!",
    "bytes": lambda text: text.encode(),
    "a bytearray": lambda text: bytearray(text.encode()),
    "a subclass": Text,
    "a path": lambda text: Path("cache", text),
    "an object": lambda text: types.SimpleNamespace(config={"key": [text]}),
    "a key": lambda text: {text: X},
    "a set": lambda text: {text},
    "an array": lambda text: np.array([["a", text]]),
    "an array of bytes": lambda text: np.array([text.encode()]),
    "an array of objects": lambda text: np.array([text, 1], object),
}


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
@pytest.mark.parametrize("place", ["closure", "argument"])
def test_a_secret_is_left_out_and_looked_up_again(holder, place, tmp_path, capsys):
    held = holder(secret())
    size = len(repr(held))
    if place == "closure":
        case = compare_assertion(lambda x: x, lambda x: x + (len(repr(held)) == size), X)
    else:
        case = compare_assertion(lambda x, value: x, lambda x, value: x + (len(repr(value)) == size), X, held)
    written = bundle_of(case, tmp_path)
    assert not leaks(tmp_path) and written.manifest["secrets"] == {"__HIDDEN_DEPLOY_TOKEN__": "DEPLOY_TOKEN"}
    status, text = replay(written.path, capsys)
    assert status == 1 and "not set" not in text


def test_a_replay_without_the_variable_says_so_and_never_passes(tmp_path, capsys, monkeypatch):
    key = secret()
    ignoring = bundle_of(compare_assertion(lambda x: x, lambda x: x + bool(key), X), tmp_path, "ignores")
    needing = bundle_of(compare_assertion(lambda x: x, lambda x: x + key.startswith("made"), X), tmp_path, "needs")
    monkeypatch.delenv("DEPLOY_TOKEN")
    for written, expected in ((ignoring, 1), (needing, 2)):
        status, text = replay(written.path, capsys)
        assert status == expected and "the secret in DEPLOY_TOKEN, which is not set here" in text


def test_a_bundle_that_is_not_trusted_gets_no_secret(tmp_path):
    written = bundle_of(compare_assertion(lambda *_: 1, lambda *_: 2, secret(), os.environ), tmp_path)
    assert load_bundle(written.path).args == ("__HIDDEN_DEPLOY_TOKEN__", {})


def raising(x):
    raise ValueError(f"{'.' * 290}{secret()} was refused")


@pytest.mark.parametrize(
    "candidate",
    [raising, lambda x: secret(), lambda x: {secret(): x}, lambda x: np.array([secret()])],
    ids=["an error", "an output", "the name of an output", "an array"],
)
def test_messages_and_outputs(candidate, tmp_path):
    written = bundle_of(compare_assertion(lambda x: "other", candidate, X), tmp_path)
    assert not leaks(tmp_path) and not written.manifest["not_captured"]


@pytest.mark.parametrize("size", [1, 100_000])
def test_a_secret_in_a_format_that_cannot_be_edited_is_not_captured(size, tmp_path):
    raw = np.frombuffer(bytes(size) + secret().encode(), np.uint8)
    for case in (compare_assertion(len, lambda x: 0, raw), compare_assertion(len, lambda x: raw[0], X)):
        reasons = {each["why"] for each in bundle_of(case, tmp_path).manifest["not_captured"]}
        assert reasons == {"it holds the secret in $DEPLOY_TOKEN"} and not leaks(tmp_path)


def test_a_secret_in_binary_bytes_is_not_replaced(tmp_path):
    packed = pickle.dumps({"token": secret()})
    for case in (compare_assertion(len, lambda x: 0, packed), compare_assertion(len, lambda x: packed[0], X)):
        reasons = {each["why"] for each in bundle_of(case, tmp_path).manifest["not_captured"]}
        assert reasons == {"it holds the secret in $DEPLOY_TOKEN"} and not leaks(tmp_path)


def patched(x):
    return x + float(os.environ.get("FAST", 0))


ENVIRONMENTS = {
    "patch.dict": lambda: mock.patch.dict(os.environ, {"FAST": "1"})(patched),
    "itself": lambda environ=os.environ: lambda x: x + ("PLAIN_SETTING" in environ),
    "a method": lambda get=os.environ.get: lambda x: x + bool(get("PLAIN_SETTING")),
    "a copy": lambda: lambda x, env={**os.environ, "MORE": "1"}: x + int(env["MORE"]) * ("PLAIN_SETTING" in env),
    "as bytes": lambda: lambda x, env=dict(os.environb): x + (b"PLAIN_SETTING" in env),
}


@pytest.mark.parametrize("make", ENVIRONMENTS.values(), ids=ENVIRONMENTS)
def test_the_environment_is_never_stored(make, tmp_path, capsys, monkeypatch):
    if make is ENVIRONMENTS["as bytes"] and not os.supports_bytes_environ:
        pytest.skip("Windows has no os.environb")
    monkeypatch.setenv("PLAIN_SETTING", private := os.urandom(12).hex())
    written = bundle_of(compare_assertion(lambda x: x, make(), X), tmp_path)
    assert not leaks(tmp_path, private) and replay(written.path, capsys)[0] == 1


@pytest.mark.parametrize("has_a_secret", [True, False])
def test_the_environment_as_an_argument(tmp_path, capsys, monkeypatch, has_a_secret):
    if not has_a_secret:  # Otherwise the bundle has a mark, since this file holds the token.
        monkeypatch.delenv("DEPLOY_TOKEN")
    monkeypatch.setenv("PLAIN_SETTING", private := os.urandom(12).hex())
    written = bundle_of(compare_assertion(lambda env: False, lambda env: "PLAIN_SETTING" in env, os.environ), tmp_path)
    assert not leaks(tmp_path, private) and replay(written.path, capsys)[0] == 1


def test_a_setting_that_was_read_from_the_environment_is_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("SCALE", "3")
    written = bundle_of(compare_assertion(len, lambda config: 0, {"SCALE": os.environ["SCALE"]}), tmp_path)
    assert load_bundle(written.path).args == ({"SCALE": "3"},)


@pytest.mark.parametrize(
    ("name", "value", "text", "expected"),
    [
        ("hf_token", "abcdefgh", "x abcdefgh y", "x __HIDDEN_hf_token__ y"),
        ("PGPASSWORD", "abcdefgh\n", "abcdefgh", "__HIDDEN_PGPASSWORD__"),
        ("A_KEY", "abc\ndef'ghi", repr("abc\ndef'ghi"), '"__HIDDEN_A_KEY_3__"'),
        ("A_KEY", "pässwört1", r"test[p\xe4ssw\xf6rt1]", "test[__HIDDEN_A_KEY_5__]"),
        ("A_KEY", 'pä"sswört', json.dumps('pä"sswört'), '"__HIDDEN_A_KEY_6__"'),
        ("A_KEY", 'pä"sswört', json.dumps('pä"sswört', ensure_ascii=False), '"__HIDDEN_A_KEY_7__"'),
        ("A_KEY", "pässwört1", repr("pässwört1".encode()), "b'__HIDDEN_A_KEY_8__'"),
        ("A_KEY", "abc/def+ghi", "?key=abc%2Fdef%2Bghi", "?key=__HIDDEN_A_KEY_2__"),
        ("DB", "pg://me:long%40enough@host/db", "long@enough", "__HIDDEN_DB_1__"),
        ("DB", "pg://me:a/b@c+defgh@host/db", "pg://me:a/b@c+defgh@host", "pg://me:__HIDDEN_DB__@host"),
        ("DB", "pg://me:pass@host/db", "pass pg://me:pass@host", "pass pg__HIDDEN_DB_10__host"),
        ("INDEX", "https://abcdefgh@host https://a:ijklmnop@other", "abcdefgh ijklmnop", None),
        ("A_TOKEN", "1234567", "1234567", "1234567"),
        ("HOME", "/home/somebody", "/home/somebody", "/home/somebody"),
        ("GIT_AUTHOR_NAME", "Some Body", "Some Body", "Some Body"),
        ("URL", "http://host:8080/package@1.0.0-beta", "8080/package", "8080/package"),
        ("PASSWORD", "PASSWORD", "PASSWORD", "__HIDDEN_PASSWORD__"),
    ],
)
def test_what_counts_as_a_secret(name, value, text, expected):
    hide = Secrets([(name, value)]).hide
    assert hide(text) == hide(hide(text)) == (expected or "__HIDDEN_INDEX__ __HIDDEN_INDEX_10__")
    assert hide(text.encode()) == hide(text).encode()


def test_a_short_password_is_hidden_as_a_whole_value(tmp_path, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgres://me:pass@host/db")
    written = bundle_of(compare_assertion(lambda *_: 1, lambda *_: 2, "pass", "passage"), tmp_path)
    assert load_bundle(written.path).args == ("__HIDDEN_DATABASE_URL__", "passage")


def test_a_whole_run_with_every_report(tmp_path):
    """The token is written in the test's source and its id, and its variable is gone before the check."""
    (tmp_path / "settings.py").write_text(f"DEFAULT = {TOKEN!r}\ndef scale(key): return 3 * (key == DEFAULT)\n")
    (tmp_path / "test_it.py").write_text(
        "import os, pytest, settings\n"
        "os.environ.pop('DEPLOY_TOKEN', None)\n"
        f"@pytest.mark.parametrize('key', [{TOKEN!r}])\n"
        "def test_it(perfguard, key):\n"
        f"    perfguard.compare(lambda key: 'other', lambda key: (key == {TOKEN!r}) * key * settings.scale(key), key)\n"
    )
    out = tmp_path / "out"
    flags = [f"--perfguard-{name}={out}/report.{name}" for name in ("json", "html", "markdown")]
    done = command("-m", "pytest", *flags, f"--perfguard-dir={out}", cwd=tmp_path)
    assert "1 failed" in done.stdout and not leaks(out)
    (check,) = json.loads((out / "report.json").read_text())["checks"]
    assert check["test"] == "test_it.py::test_it[__HIDDEN_DEPLOY_TOKEN__]"
    replayed = command(Path(check["bundle"], "repro.py"))
    assert replayed.returncode == 1 and "the output of the candidate equals the saved one" in replayed.stdout
    assert "1 failed" in command("-m", "pytest", f"--perfguard-replay={check['bundle']}", cwd=tmp_path).stdout


def test_a_weak_password_that_looks_like_a_word_of_the_report(tmp_path, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "mismatch")
    monkeypatch.setenv("CACHE_PASSWORD", "artifacts")
    (tmp_path / "test_it.py").write_text("def test_it(perfguard): perfguard.compare(abs, int, -1)")
    command("-m", "pytest", "--perfguard-json=report.json", "--perfguard-dir=artifacts", cwd=tmp_path)
    (check,) = json.loads((tmp_path / "report.json").read_text())["checks"]
    assert check["kind"] == "mismatch" and command(tmp_path / check["bundle"] / "repro.py").returncode == 1


def test_a_secret_that_a_conftest_loads_and_a_fixture_removes(run_tests, pytester):
    loaded = "made-up-0c5d77e1b9a2f4368d"
    pytester.makeconftest(f"import os\nos.environ['LOADED_TOKEN'] = {loaded[::-1]!r}[::-1]")
    source = """
        import os

        def test(perfguard, monkeypatch):
            token = os.environ["LOADED_TOKEN"]
            monkeypatch.delenv("LOADED_TOKEN")
            perfguard.compare(lambda _: 1, lambda _: 2, token)
    """
    run_tests(source, subprocess=True).assert_outcomes(failed=1)
    assert not leaks(pytester.path / ".perfguard", loaded)
