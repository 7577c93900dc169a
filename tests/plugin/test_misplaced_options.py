"""Options that would silently not apply."""

import pytest

CHECK = "def test(perfguard): perfguard.compare(abs, abs, 1)\ndef test_other(): pass"


@pytest.mark.parametrize(
    ("file", "text", "home"),
    [
        ("pyproject.toml", "[tool.perfguard]\nmax_slowdown = 1.2", "tool.pytest.ini_options"),
        ("pyproject.toml", "[tool.pytest-perfguard]\nmax-slowdown = 1.2", "tool.pytest.ini_options"),
        ("pyproject.toml", "[tool.pytest.perfguard]\nperfguard_max_slowdown = 1.2", "tool.pytest.ini_options"),
        ("pyproject.toml", "[tool.pytest]\nminversion = '8'\n[perfguard]\nmax_slowdown = 1.2", "tool.pytest"),
        ("pytest.ini", "[pytest]\n[perfguard]\nmax_slowdown = 1.2", "pytest"),
        ("tox.ini", "[perfguard]\nmax_slowdown = 1.2", "pytest"),
        ("setup.cfg", "[tool:perfguard]\nmax_slowdown = 1.2", "tool:pytest"),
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
