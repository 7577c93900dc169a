import textwrap

import pytest

# Each costs start-up time in every inner run; the tests that need one ask for it.
OTHER_PLUGINS = ["-pno:benchmark", "-pno:hypothesispytest", "-pno:anyio", "-pno:cacheprovider"]


@pytest.fixture(scope="session")
def everything_imported():
    """pytester forgets the modules that were imported during a test, and these cannot be imported twice."""
    import helpers

    helpers.import_everything()


@pytest.fixture
def run_tests(pytester, everything_imported):
    """Write a test module and run pytest on it."""

    def run(source, *arguments, subprocess=False):
        pytester.makepyfile(test_it="import numpy as np\nimport pytest\n" + textwrap.dedent(source))
        runner = pytester.runpytest_subprocess if subprocess else pytester.runpytest_inprocess
        return runner(*OTHER_PLUGINS, "-rs", *arguments)

    return run


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    """For inner runs: a wide terminal, and no sign that the outer one uses pytest-xdist."""
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
