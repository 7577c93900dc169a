"""What makes a check new, and that everything beside it is still gated. A changed output stands for any regression."""

import pytest

pytestmark = pytest.mark.gate

UNTIMED = "--perfguard-no-timing"
LIB, TESTS = "src/lib/__init__.py", "tests/test_it.py"
OLD = "def work(x=1): return 2 * x\n"
NEW = "def work(x=1): return 3 * x\ndef added(x=1): return x\nclass Base: pass\n"
NOT_NEW = "are as they were at that revision, so it is not new"


def test_only_the_tests_that_use_a_missing_name_are_new(project):
    old = """
    import pytest
    from lib import work

    @pytest.mark.parametrize("fn", [work])
    def test_each(perfguard, fn): perfguard.track(fn)

    def test_old(perfguard): perfguard.track(work)
    """
    new = """
    import lib, lib.extra, pytest
    from lib import Base, added, work
    SIZE = lib.added(3) + 1
    pytest.importorskip("lib.extra")
    pytestmark = pytest.mark.skipif(not lib.added(), reason="")

    class Mine(Base): pass

    @pytest.mark.parametrize("fn", [pytest.param(lib.added, id="first"), work] + lib.added([]))
    def test_each(perfguard, fn): perfguard.track(fn)

    def test_old(perfguard): perfguard.track(work)
    def test_size(perfguard): perfguard.track(work, int(SIZE))
    def test_class(perfguard): perfguard.track(lambda: bool(Mine()))

    class TestGroup:
        @lib.added
        def test_decorated(self, perfguard): perfguard.track(work)
        @pytest.mark.skipif(not lib.added(), reason="")
        def test_marked(self, perfguard): perfguard.track(work)
        def test_plain(self, perfguard): perfguard.track(lib.work)
    """
    conftest = "import pytest\nfrom lib import added\n@pytest.fixture\ndef unused(): return added()"
    project.change(
        {LIB: OLD, TESTS: old}, {LIB: NEW, TESTS: new, "src/lib/extra.py": "", "tests/conftest.py": conftest}
    )
    project.run(UNTIMED, "-Werror")
    gated = {name for name, outcome in project.outcomes.items() if outcome == "mismatch"}
    assert gated == {"test_each[work]", "test_old", "TestGroup::test_marked", "TestGroup::test_plain"}, project.output
    assert list(project.outcomes.values()).count("new") == 4, project.output


def test_an_old_test_is_not_excused_by_changes_around_it(project):
    test = """
    import lib, pytest
    from support import size

    @pytest.fixture
    def n(): return {fixture}

    @pytest.mark.parametrize("x", {values})
    def test_parameters(perfguard, x): perfguard.track(lib.work, x)

    def test_fixture(perfguard, n): perfguard.track(lib.work, n)
    def test_support(perfguard): perfguard.track(lib.work, size())

    def test_same(perfguard):
        {comment}
        perfguard.track(lib.work, 1)
    """
    old = {TESTS: test.format(fixture=1, values=[1], comment=""), "tests/support.py": "def size(): return 1"}
    new = {
        TESTS: test.format(fixture=2, values=[2, 1], comment='"""Why."""'),
        "tests/support.py": "def size(): return 2",
    }
    project.change({**old, LIB: "def work(x): raise ValueError('broken')"}, {**new, LIB: OLD})
    assert project.run(UNTIMED, "-rf") == 1
    assert project.outcomes == dict.fromkeys(["test_parameters[2]", "test_fixture", "test_support"], "new")
    assert "2 failed, 3 skipped" in project.output and NOT_NEW in project.output


@pytest.mark.parametrize(
    ("trouble", "advice"),
    [("open('table')", "A missing file does not"), ("import os; os.kill(os.getpid(), 15)", "killed by SIGTERM")],
)
def test_not_even_a_new_test_excuses_a_missing_file_or_a_killed_process(project, trouble, advice):
    project.change({LIB: f"def work(): {trouble}", TESTS: ""}, {LIB: OLD})
    project.write(TESTS, "import lib\ndef test(perfguard): perfguard.track(lib.work)")
    assert project.run(UNTIMED) == 1
    assert advice in project.output and "max_regression=None" in project.output


def test_entries_that_the_source_adds_to_a_loop_or_to_parameters(project):
    test = """
    import lib, pytest, random

    @pytest.mark.parametrize("name", lib.NAMES)
    def test_each(perfguard, name): perfguard.track(getattr(lib, name))

    def test_loop(perfguard):
        for number, name in enumerate(lib.NAMES):
            perfguard.track(getattr(lib, name))

    def test_unseeded(perfguard):
        for x in {random.random()}:
            perfguard.track(lib.work, x)
    """
    project.change({LIB: OLD + "NAMES = ['work']", TESTS: test}, {LIB: NEW + "NAMES = ['added', 'work']"})
    project.run(UNTIMED)
    assert project.outcomes == {
        "test_each[added]": "new",
        "test_each[work]": "mismatch",
        "test_loop": "new",
        "test_loop #2": "mismatch",
        "test_unseeded": "mismatch",
    }, project.output


def test_an_entry_with_another_label_or_none_is_still_gated(project):
    test = """
    import functools, lib, pytest, support
    EACH = [lib.work]

    @pytest.mark.parametrize("fn", EACH)
    def test_alias(perfguard, fn): perfguard.track(fn)

    def test_loop(perfguard):
        for fn in EACH:
            perfguard.track(fn)

    def test_support(perfguard): support.track_all(perfguard)

    @pytest.mark.parametrize("fn", [FIRST functools.partial(lib.work, 2)])
    def test_unnamed(perfguard, fn): perfguard.track(fn)

    def test_path(perfguard): perfguard.track(lambda: {"file": lib.__file__})
    """
    support = "import lib\ndef track_all(guard):\n    for name in lib.NAMES:\n        guard.track(getattr(lib, name))"
    old = {LIB: OLD + "NAMES = ['work']", TESTS: test.replace("FIRST", ""), "tests/support.py": support}
    library = NEW + "NAMES = ['added', 'work']\nwork.__name__ = 'renamed'"
    project.change(old, {LIB: library, TESTS: test.replace("FIRST", "functools.partial(lambda x: x(), lib.added),")})
    project.run(UNTIMED)
    assert project.outcomes == {
        "test_alias[renamed]": "mismatch",
        "test_loop": "mismatch",
        "test_support": "new",
        "test_support #2": "mismatch",
        "test_unnamed[fn0]": "new",
        "test_unnamed[fn1]": "mismatch",
        "test_path": "pass",
    }, project.output


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="subtests came with pytest 9")
def test_a_new_subtest_shifts_no_other(project):
    test = """
    import lib
    def test(perfguard, subtests):
        for name in NAMES:
            with subtests.test(name):
                perfguard.track(getattr(lib, name))
    """
    new = test.replace("NAMES", "['added', 'work']")
    project.change({LIB: OLD, TESTS: test.replace("NAMES", "['work']")}, {LIB: NEW, TESTS: new})
    project.run(UNTIMED)
    assert project.outcomes == {"test": "new", "test #2": "mismatch"}, project.output


def test_one_odd_leaf_leaves_out_no_other(project):
    source = """
    import dataclasses, threading, time, uuid
    @dataclasses.dataclass
    class {name}:
        score: float
        at: int
        lock: object
    def work(score): return {name}(score * {factor}, time.time_ns(), threading.Lock()), {{uuid.uuid4().hex: 1, "k": 1}}
    """
    test = """
    import lib, pytest
    @pytest.mark.parametrize("score", [0.0, 1.0])
    def test(perfguard, score): perfguard.track(lib.work, score, max_regression=5)
    """
    project.change(
        {LIB: source.format(name="Result", factor=1), TESTS: test}, {LIB: source.format(name="Outcome", factor=2)}
    )
    project.run("-Werror")
    assert project.outcomes == {"test[0.0]": "pass", "test[1.0]": "mismatch"}, project.output
    assert project.checks[0]["left_out"] == ["[0].at", "[1].*", "[0].lock"]
    assert "change their output from call to call" not in project.output


def test_a_result_that_todays_code_keeps_by_shape(project):
    test = (
        "import lib, numpy\ndef test(perfguard): perfguard.track(lib.work, numpy.linspace(1, 2, 50), max_regression=5)"
    )
    kept = "kept = {}\ndef work(x): return kept.setdefault(x.shape, 2 * x)"
    project.change({LIB: OLD, TESTS: test}, {LIB: kept})
    assert project.run() == 1
    assert "kept its earlier answer" in project.checks[0]["message"]


def test_groups_of_pytest_xdist(project):
    test = """
    import lib, pytest
    @pytest.mark.xdist_group("one")
    @pytest.mark.parametrize("x", [1])
    def test(perfguard, x): perfguard.track(lib.work, x)
    """
    project.change({LIB: OLD, TESTS: test}, {LIB: NEW})
    project.run(UNTIMED, "-n1", "--dist=loadgroup")
    assert list(project.outcomes.values()) == ["mismatch"], project.output


def test_a_worker_with_no_repository_says_so(project, tmp_path):
    flags = ["-d", f"--tx=popen//chdir={tmp_path / 'worker'}", f"--rsyncdir={project.root}", "-Wignore"]
    assert project.run(UNTIMED, *flags) == 1
    assert "this worker cannot gate" in project.output and "Traceback" not in project.output
