"""Which edits count as a change of a test."""

import pytest

from pytest_perfguard.revisions.history import History, Name

TESTS = """
import pytest, support
from lib import work, unused
from support import size
CASES = {"a": 1}
CASES["b"] = 2
NAMES = ["a"]
try:
    import fast
except ImportError:
    fast = None

def build():
    from support import late
    return support.model(size, late)

@pytest.fixture(params=[1], scope="module")
def fixture(): return 1

@pytest.mark.parametrize("name", NAMES)
def test(name):
    work(build(), CASES[name], fast)

def test_other(): unused()

class TestGroup:
    limit = 1
    def test(self): pass
    def test_other(self): return 1
"""
SUPPORT = "size = 1\nlate = 1\nidle = 1\ndef model(*_): return DEPTH\nDEPTH = 1"


@pytest.mark.parametrize(
    ("old", "new", "is_change"),
    [
        ("work(build()", "work(1, build()", True),
        ('CASES["b"] = 2', 'CASES["b"] = 3', True),
        ("from lib import work,", "from lib.core import work,", True),
        ("fast = None", "fast = 0", True),
        ('scope="module"', 'scope="session"', True),
        ("limit = 1", "limit = 2", True),
        ("size = 1", "size = 2", True),
        ("late = 1", "late = 2", True),
        ("DEPTH = 1", "DEPTH = 2", True),
        ("work, unused", "added, work, unused", False),
        ('NAMES = ["a"]', 'NAMES = ["a", "b"]', False),
        ("params=[1]", "params=[1, 2]", False),
        ("def test(name):\n", 'def test(name):  # A comment.\n    """Words."""\n', False),
        ("@pytest.mark.parametrize", "@pytest.mark.slow\n@pytest.mark.parametrize", False),
        ("unused()", "unused(1)", False),
        ("(self): return 1", "(self): return 2", False),
        ("idle = 1", "idle = 2", False),
    ],
)
def test_an_edit(tmp_path, old, new, is_change):
    (tmp_path / "old").mkdir()
    for name, text in {"test_it.py": TESTS, "support.py": SUPPORT}.items():
        (tmp_path / "old" / name).write_text(text)
        (tmp_path / name).write_text(text.replace(old, new), newline="\r\n")
    assert old in TESTS + SUPPORT
    history = History(
        lambda file: tmp_path / "old" / file.name,
        lambda _, module, level: tmp_path / "support.py" if module == "support" else None,
    )
    names = [Name(tmp_path / "test_it.py", name) for name in ("test", "fixture", "TestGroup")]
    assert history.has_changed(names, "test") == is_change


def test_a_file_that_the_revision_lacks(tmp_path):
    (tmp_path / "test_it.py").write_text(TESTS)
    history = History(lambda file: tmp_path / "nowhere", lambda *_: None)
    assert history.has_changed([Name(tmp_path / "test_it.py", "test")], "test")
