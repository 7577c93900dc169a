import os
import textwrap

import pytest

# Each costs start-up time in every inner run; the tests that need one ask for it.
OTHER_PLUGINS = ["-pno:benchmark", "-pno:hypothesispytest", "-pno:anyio", "-pno:cacheprovider"]


@pytest.fixture
def run_tests(pytester):
    """Write a test module and run pytest on it."""
    # An in-process run forgets the modules that it imported, and these cannot be imported twice.
    import helpers

    helpers.import_everything()

    def run(source, *arguments, subprocess=False):
        pytester.makepyfile(test_it="import numpy as np\nimport pytest\n" + textwrap.dedent(source))
        runner = pytester.runpytest_subprocess if subprocess else pytester.runpytest_inprocess
        return runner(*OTHER_PLUGINS, "-rs", *arguments)

    return run


@pytest.fixture(autouse=True)
def wide_terminal(monkeypatch):
    monkeypatch.setitem(os.environ, "COLUMNS", "200")
