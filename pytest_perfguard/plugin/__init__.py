"""The pytest plugin. Loading it imports no numpy and no framework.

PYTEST_DONT_REWRITE: a helper process imports it before pytest starts, which pytest would warn about.
"""

from .fixtures import perfguard, perfguard_backend
from .hooks import (
    pytest_collection_modifyitems,
    pytest_configure,
    pytest_fixture_setup,
    pytest_generate_tests,
    pytest_ignore_collect,
    pytest_load_initial_conftests,
    pytest_runtest_call,
    pytest_runtest_makereport,
    pytest_runtest_protocol,
    pytest_runtest_setup,
    pytest_sessionstart,
)
from .settings import pytest_addoption

__all__ = [
    "perfguard",
    "perfguard_backend",
    "pytest_addoption",
    "pytest_collection_modifyitems",
    "pytest_configure",
    "pytest_fixture_setup",
    "pytest_generate_tests",
    "pytest_ignore_collect",
    "pytest_load_initial_conftests",
    "pytest_runtest_call",
    "pytest_runtest_makereport",
    "pytest_runtest_protocol",
    "pytest_runtest_setup",
    "pytest_sessionstart",
]
