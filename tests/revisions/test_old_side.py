"""Inside a helper: missing names, kinds of failure, labels, and outputs on their way out."""

import collections
import dataclasses
import enum
import importlib
import json
import re
import sys
import textwrap
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from pytest_perfguard import diff
from pytest_perfguard.equivalence.align import Unreadable
from pytest_perfguard.revisions.failures import failure_of
from pytest_perfguard.revisions.missing_names import MissingNames
from pytest_perfguard.revisions.places import Identity, label_of
from pytest_perfguard.revisions.transfer import packed_output, unpacked_output


@pytest.fixture
def imported(tmp_path, monkeypatch):
    def run(source):
        (tmp_path / "todays_module.py").write_text(textwrap.dedent(source))
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("PERFGUARD_MENDED", "")
        monkeypatch.setattr(sys, "meta_path", [MissingNames([str(tmp_path / "todays_module.py")]), *sys.meta_path])
        return importlib.import_module("todays_module")

    yield run
    sys.modules.pop("todays_module", None)


def test_a_missing_name_fails_only_what_uses_it(imported):
    source = '''
    """Its docstring."""
    from __future__ import annotations
    import json.added
    from json import added, loads
    TABLE = {"old": loads("1"), "new": json.added(1).more}
    EACH = [getattr(json, name) for name in ("added", "dumps")]
    try:
        from json import fast
    except ImportError:
        fast = "fallback"

    class Group:
        size = 2
        def old(self, x: Unknown = size + 1): return x
        @added
        def new(self): pass
    '''
    module = imported(source)
    assert (module.__doc__, module.json, module.loads, module.fast) == ("Its docstring.", json, json.loads, "fallback")
    assert (module.TABLE["old"], module.EACH[1], module.Group().old()) == (1, json.dumps, 3)
    assert not hasattr(module.Group, "new") and not hasattr(json, "added")
    with pytest.raises(ImportError, match="cannot import name 'added'"):
        module.added()
    with pytest.raises(AttributeError, match="has no attribute 'added'"):
        module.TABLE["new"].anything()
    with pytest.raises(TypeError) as caught:
        (lambda size: np.empty(size))(module.added)
    assert failure_of(caught.value).kind == "no name"


def test_a_missing_file_fails_the_whole_module(imported):
    with pytest.raises(FileNotFoundError):
        imported("import pathlib\nTEXT = pathlib.Path('nowhere').read_text()")


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("from json import added", "no name"),
        ("import json.added", "no name"),
        ("import json; json.added", "no name"),
        ("(lambda x: x)(1, y=2)", "no name"),
        ("(lambda x: x)(1, 2)", "no name"),
        ("(lambda x: x)()", "no name"),
        ("import a_package_that_is_not_installed", "raised"),
        ("None.shape", "raised"),
        ("1 + 'a'", "raised"),
        ("{}['key']", "raised"),
        ("import numpy; numpy.loadtxt('nowhere')", "no file"),
        ("try: open('nowhere')\nexcept OSError: raise AttributeError('no table')", "no file"),
        ("import onnxruntime; onnxruntime.InferenceSession('nowhere.onnx')", "no file"),
    ],
)
def test_kinds_of_failure(code, kind):
    with pytest.raises(Exception) as caught:
        exec(code, {})
    assert failure_of(caught.value).kind == kind


def test_a_label_is_a_name_and_never_a_repr():
    values = [enum.Enum("Mode", "FAST").FAST, json.dumps, np.sin, (1, "a"), np.int64(3), SimpleNamespace(name="n", x=1)]
    assert list(map(label_of, values)) == ["FAST", "dumps", "sin", "(1, a)", "3", "n"]
    assert label_of(lambda: json.loads) != label_of(lambda: json.dumps)
    assert label_of(np.ones(2)) == label_of(np.zeros(3)) == "<a ndarray>"


def test_a_test_is_found_by_its_labels_only_if_they_tell():
    named, unnamed = Identity("t[x0]", "t", "x=(1, 2)"), Identity("t[y0]", "t", "y=<a ndarray>")
    assert named._replace(id="t[x1]").found_among([named, unnamed]) == named
    assert unnamed._replace(id="t[y1]").found_among([named, unnamed]) is None


@dataclasses.dataclass
class Renamed:
    score: float


Pair = collections.namedtuple("Pair", "low high")


class Status(enum.Enum):
    OK = "ok"


def test_a_class_that_was_renamed_or_moved_is_still_compared(monkeypatch):
    data = packed_output([Pair(1, 2), Status.OK])
    monkeypatch.setitem(sys.modules, f"{__name__}.moved", SimpleNamespace(Status=(status := Status)))
    for name in ("Pair", "Status"):
        monkeypatch.delattr(sys.modules[__name__], name)
    assert unpacked_output(data) == [(1, 2), status.OK]


@pytest.mark.full_install
def test_outputs_that_pickle_rebuilds_through_a_function():
    import pandas as pd

    output = [pd.DataFrame({"a": [1.0], "b": ["x"]}), np.ma.array([1.0, 2.0], mask=[0, 1]), re.compile("a")]
    frame, masked, pattern = unpacked_output(packed_output(output))
    assert frame.equals(output[0]) and masked.tolist() == [1, None] and pattern == output[2]
    assert unpacked_output(packed_output(json.loads)) is json.loads


def test_only_the_part_of_an_output_that_cannot_cross_is_unreadable(monkeypatch):
    data = packed_output({"x": np.ones(2), "more": [threading.Lock(), len, Renamed(2.0)]})
    monkeypatch.delattr(sys.modules[__name__], "Renamed")
    output = unpacked_output(data)
    lock, function, renamed = output["more"]
    assert output["x"].tolist() == [1, 1] and function is len and vars(renamed) == {"score": 2.0}
    assert isinstance(lock, Unreadable) and "lock" in lock.why


def test_copies_of_a_local_class_are_compared_by_their_fields():
    def made(count):
        class Local:
            def __eq__(self, other):
                return type(other) is type(self) and other.count == self.count

        made = Local()
        made.count = count
        return made

    assert diff(made(1), made(1)).ok and not diff(made(1), made(2)).ok
