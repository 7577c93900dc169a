"""Options that would silently not apply."""

import pytest

from pytest_perfguard import PerfguardError
from pytest_perfguard.options import checked_value, value_from_text

OWN_TABLE = "tool.pytest" if pytest.version_tuple >= (9,) else "tool.pytest.ini_options"
CHECK = "def test(perfguard): perfguard.compare(abs, abs, 1)\ndef test_other(): pass"


@pytest.mark.parametrize(
    ("file", "text", "home"),
    [
        ("pyproject.toml", "[tool.perfguard]\nmax_slowdown = 1.2", "tool.pytest.ini_options"),
        ("pyproject.toml", "[tool.pytest-perfguard]\nmax-slowdown = 1.2", "tool.pytest.ini_options"),
        ("pyproject.toml", "[tool.pytest.perfguard]\nperfguard_max_slowdown = 1.2", "tool.pytest.ini_options"),
        ("pyproject.toml", "[tool.pytest]\nminversion = '8'\n[perfguard]\nmax_slowdown = 1.2", OWN_TABLE),
        ("pytest.ini", "[pytest]\n[perfguard]\nmax_slowdown = 1.2", "pytest"),
        ("tox.ini", "[perfguard]\nmax_slowdown = 1.2", "pytest"),
        ("setup.cfg", "[tool:perfguard]\nmax_slowdown = 1.2", "tool:pytest"),
        ("pytest.ini", "[tool:pytest]\nperfguard_max_slowdown = 1.2", "pytest"),
        ("tox.ini", "[pytest]\n[testenv]\nperfguard_max_slowdown = 1.2", "pytest"),
        ("pyproject.toml", "perfguard_max_slowdown = 1.2\n[tool.pytest.ini_options]", "tool.pytest.ini_options"),
        ("pyproject.toml", "[pytest]\nperfguard_max_slowdown = 1.2", "tool.pytest.ini_options"),
        (
            "pyproject.toml",
            "[tool.pytest.ini_options]\n[tool.ruff]\nperfguard_max_slowdown = 1",
            "tool.pytest.ini_options",
        ),
    ],
)
def test_a_table_that_pytest_does_not_read_fails_each_check(run_tests, pytester, file, text, home):
    (pytester.path / file).write_text(text)
    result = run_tests(CHECK)
    result.assert_outcomes(failed=1, passed=1)
    assert f"Move them to [{home}] in {file}, as perfguard_max_slowdown." in result.stdout.str()


def test_the_advice_names_the_file_that_pytest_reads(run_tests, pytester):
    pytester.makepyprojecttoml("[tool.perfguard]\nbudget = 1")
    (pytester.path / "pytest.ini").write_text("")
    assert "Move them to [pytest] in pytest.ini" in run_tests(CHECK).stdout.str()


@pytest.mark.parametrize(
    ("file", "section"),
    [("pyproject.toml", "tool.pytest.ini_options"), ("tox.ini", "pytest"), ("setup.cfg", "tool:pytest")],
)
def test_a_file_that_another_hides_is_an_error_unless_the_user_chose(run_tests, pytester, file, section):
    (pytester.path / file).write_text(f"[{section}]\nperfguard_budget = 1")
    (pytester.path / "pytest.ini").write_text("")
    assert (
        f"[{section}] in {file} is not read, since pytest takes its options from pytest.ini"
        in run_tests(CHECK).stdout.str()
    )
    run_tests(CHECK, "-c", "pytest.ini").assert_outcomes(passed=2)
    run_tests(CHECK, "-c", file).assert_outcomes(passed=2)


def test_a_file_among_the_tests_that_hides_the_projects_own(pytester):
    pytester.makepyprojecttoml("[tool.pytest.ini_options]\nperfguard_budget = 1")
    (pytester.mkdir("tests") / "pytest.ini").write_text("")
    (pytester.path / "tests/test_it.py").write_text(CHECK)
    pytester.runpytest("tests").assert_outcomes(failed=1, passed=1)


@pytest.mark.parametrize("above", ["markers =\n    slow: takes long", "norecursedirs = build", "norecursedirs ="])
def test_a_key_that_indentation_made_part_of_another(run_tests, pytester, above):
    pytester.makeini(f"[pytest]\n{above}\n    perfguard_max_slowdown = 1.2")
    result = run_tests(CHECK)
    result.assert_outcomes(failed=1, passed=1)
    assert "perfguard_max_slowdown in tox.ini is indented" in result.stdout.str()


def test_an_override_in_addopts_is_no_indented_key(run_tests, pytester):
    pytester.makeini("[pytest]\naddopts =\n    -o\n    perfguard_budget=1\n    -o perfguard_alpha=0.01")
    run_tests(CHECK).assert_outcomes(passed=2)


@pytest.mark.parametrize(
    "flag",
    [
        "backends",
        "require",
        "budget",
        "on-inconclusive",
        "dir",
        "replay",
        "json",
        "html",
        "against",
        "against-python",
        "build",
    ],
)
def test_an_empty_flag(run_tests, flag):
    result = run_tests(CHECK, f"--perfguard-{flag}=")
    assert result.ret == pytest.ExitCode.USAGE_ERROR and f"--perfguard-{flag} is empty" in result.stderr.str()


@pytest.mark.parametrize(
    ("text", "ratio"),
    [("10%", 1.1), (" 2.5 % ", 1.025), ("'10%'", 1.1), ("10x", 10), ("1.2X", 1.2), ("4.9", 4.9), ("None", None)],
)
def test_a_regression_limit_as_users_type_it(text, ratio):
    assert value_from_text("max_regression", text, "") == ratio


def test_a_regression_limit_that_could_mean_either():
    with pytest.raises(PerfguardError, match=r"Write 10% to allow that much more time, or 10x to"):
        value_from_text("max_regression", "10", "")
    assert [checked_value("max_regression", each, "") for each in (10, "10%", "10x")] == [10, 1.1, 10]
    for value in ("10", "-5%", "0x", "x", "1,5x"):
        with pytest.raises(PerfguardError, match="is not valid"):
            checked_value("max_regression", value, "")


@pytest.mark.parametrize("text", ["[tool.perfguard]\nbaseline = 'x'", "[tool.other]\nbudget = 1"])
def test_tables_of_others_are_left_alone(run_tests, pytester, text):
    pytester.makepyprojecttoml(text)
    (pytester.path / "pytest.ini").write_text("")
    run_tests(CHECK, "-Werror").assert_outcomes(passed=2)


@pytest.mark.parametrize(
    ("options", "outcome"),
    [
        ("min_cosine={'numpy': 0.9}, atol={'numpy': 1e-6}", "both are given for numpy"),
        ("min_cosine={'default': 0.9}, rtol={'default': 1e-6}", "both are given for numpy"),
        ("min_cosine=0.9, atol={'numpy': 1e-6}", "differs from reference"),
        ("min_cosine={'default': 0.9}, atol=1e-6", "differs from reference"),
        ("min_cosine={'numpy': 0.9}, atol=1e-6", "1 passed"),
        ("min_cosine={'numpy': None, 'default': 0.9}, atol={'numpy': 100}", "1 passed"),
    ],
)
def test_cosine_and_tolerances_by_backend(run_tests, options, outcome):
    source = f"""
    @pytest.mark.perfguard(backends=["numpy"])
    def test(perfguard):
        perfguard.compare(np.abs, lambda x: x * 100, np.ones(3), {options})
    """
    assert outcome in run_tests(source).stdout.str()
