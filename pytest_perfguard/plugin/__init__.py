"""The pytest plugin: its two fixtures, and the hooks around each test. Loading it imports no numpy and no framework.

PYTEST_DONT_REWRITE: a helper process imports it before pytest starts, which pytest would warn about.
"""

from __future__ import annotations

import contextlib
import inspect
import os
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from .. import caches
from ..api.host import Host, hosting
from ..backends import registry
from ..backends.names import expand_cuda, split_names
from ..errors import PerfguardError, UnsupportedModelError, with_causes
from ..log import logger
from ..redaction import remember_environment
from .items import BACKEND_FIXTURE, NO_BACKEND, backend_of, has_lasting_fixture, place_in_grid
from .markers import PLAN, named_backends, plan_of
from .recordings import RECORDINGS, Recordings
from .report_files import remove_stale_reports
from .settings import AGAINST, HELPER, REPLAY, SETTINGS, path_from_flag, read_settings
from .settings import pytest_addoption as pytest_addoption
from .summary import Summary, attach

if TYPE_CHECKING:
    from ..api.guard import Perfguard
    from ..backends.base import Backend
    from ..report.records import SkipRecord

__tracebackhide__ = True

_FILTERED_OUT = "none of its backends is in --perfguard-backends"


@pytest.fixture
def perfguard(request: pytest.FixtureRequest) -> Perfguard:
    """Checks on outputs and speed: compare(), batch_vs_loop(), scaling(), cold_start(), track(), tune()."""
    from ..api.guard import Perfguard
    from .hosts import ItemHost

    plan_of(request.node).uses_fixture = True
    return Perfguard(ItemHost(request.node))


@pytest.fixture(scope="session")
def perfguard_backend(request: pytest.FixtureRequest) -> Backend:
    """Runs the test once for each backend. Its load(model) gives a callable on that backend."""
    if not hasattr(request, "param"):
        raise PerfguardError(
            "perfguard_backend was asked for after the tests were collected, too late to run once for each "
            "backend. Name it as an argument of the test or of a fixture."
        )
    name = split_names(request.param, "given for perfguard_backend")[0]
    if reason := registry.why_unavailable(name):
        pytest.skip(reason)
    return registry.get_backend(name)


def _hosting(owner: pytest.Item | pytest.Config) -> AbstractContextManager[None]:
    """Give the plain functions' checks to a test, or to the run as a whole."""

    def make_host() -> Host:
        from .hosts import ItemHost, host_outside_tests

        return ItemHost(owner) if isinstance(owner, pytest.Item) else host_outside_tests(owner)

    return hosting(make_host)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    remove_stale_reports(early_config, early_config.known_args_namespace)  # A conftest.py may end the run.


def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    remove_stale_reports(config, config.option)  # A conftest.py may have loaded us, or set the path.
    if os.path.isdir(directory := config.stash[SETTINGS].bundles.directory):  # noqa: PTH112 (never raises)
        from ..bundle.store import remove_abandoned

        remove_abandoned(directory)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "perfguard(**options): limits, tolerances and backends for the perfguard fixture's checks, "
        "such as min_speedup=2 or backends=['numpy', 'torch']",
    )
    until_the_end = contextlib.ExitStack()
    config.add_cleanup(until_the_end.close)
    until_the_end.enter_context(caches.lifetime())
    until_the_end.enter_context(_hosting(config))
    try:
        config.stash[SETTINGS] = read_settings(config)
        if (bundle := config.getoption("perfguard_replay")) and not config.pluginmanager.has_plugin(HELPER):
            from .replaying import Replaying

            config.pluginmanager.register(Replaying(path_from_flag(config, bundle), until_the_end), REPLAY)
        gate = config.stash[SETTINGS].gate
        if gate.name is not None and gate.takes_benchmarks:
            from .against.benchmarks import Benchmarks

            config.pluginmanager.register(Benchmarks(config, until_the_end))
        if gate.name is not None and not config.pluginmanager.has_plugin(HELPER):
            from .against.client import gate_for

            config.pluginmanager.register(gate_for(config, until_the_end), AGAINST)
    except PerfguardError as error:
        raise pytest.UsageError(f"perfguard: {error}") from None
    config.pluginmanager.register(Summary(config), "perfguard-summary")
    config.stash[RECORDINGS] = recordings = Recordings(config)
    if recordings.renews:
        config.pluginmanager.register(recordings, "perfguard-recordings")


def pytest_collection_finish() -> None:
    remember_environment()  # A conftest.py may have loaded a .env file, and a fixture may remove its variables.


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    # A bundle carries project modules, wherever it was written or unpacked.
    is_bundle = all(os.path.exists(collection_path / name) for name in ("perfguard-core.zip", "repro.py"))  # noqa: PTH110 (never raises)
    return True if is_bundle or collection_path.name == "perfguard-store" else None


def _parametrized_by_user(node: pytest.Item) -> bool:
    for mark in node.iter_markers("parametrize"):
        names = mark.args[0] if mark.args else mark.kwargs.get("argnames", ())
        if BACKEND_FIXTURE in (names.replace(",", " ").split() if isinstance(names, str) else names):
            return True
    return False


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> Generator[None]:
    yield  # The backend is added last, so that it ends each test's id.
    if not {"perfguard", BACKEND_FIXTURE} & set(metafunc.fixturenames) or _parametrized_by_user(metafunc.definition):
        return
    try:
        named = named_backends(metafunc.definition)
    except PerfguardError:
        return  # The test's setup raises it again, which spares the module's other tests.
    if BACKEND_FIXTURE not in metafunc.fixturenames:
        if named is None:
            return
        metafunc.fixturenames.append(BACKEND_FIXTURE)
    settings = metafunc.config.stash[SETTINGS]
    names = expand_cuda(named or settings.default_backends)
    params: list[Any] = [name for name in names if settings.only_backends is None or name in settings.only_backends]
    params = params or [pytest.param(None, id=NO_BACKEND, marks=pytest.mark.skip(reason=_FILTERED_OUT))]
    is_lasting = has_lasting_fixture(metafunc.definition)
    metafunc.parametrize(BACKEND_FIXTURE, params, indirect=True, scope="session" if is_lasting else "module")


@contextlib.contextmanager
def _skipping_optional_backend(item: pytest.Item) -> Iterator[None]:
    """A backend that cannot take the model skips, unless a marker asked for it by name."""
    try:
        yield
    except UnsupportedModelError as error:
        plan = plan_of(item)
        if error.backend == plan.backend and not plan.names_its_backend:
            plan.cannot_take_model = True
            pytest.skip(str(error))
        raise


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    with _hosting(item):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(request: pytest.FixtureRequest) -> Generator[None, object, object]:
    """Which test a shared fixture runs in depends on their order, so its checks belong to no test."""
    if request.scope == "function":
        return (yield)
    # Finalizers run in reverse, so these two enclose the fixture's own teardown.
    teardown = contextlib.ExitStack()
    request.addfinalizer(teardown.close)
    try:
        with _hosting(request.config):
            return (yield)
    finally:
        request.addfinalizer(lambda: teardown.enter_context(_hosting(request.config)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None]:
    if PLAN in item.stash:
        del item.stash[PLAN]  # The test is being run again.
        item.user_properties[:] = [each for each in item.user_properties if not each[0].startswith("perfguard.")]
    backend = backend_of(item)
    try:
        if backend or item.get_closest_marker("perfguard"):
            plan_of(item)  # A bad marker fails even where the backend would skip.
    except PerfguardError as error:
        # The other plugins' setup has to run, or their teardown fails.
        try:
            yield
        except (Exception, pytest.skip.Exception):
            logger.debug("setup failed too, beside a bad marker", exc_info=True)
        raise error.with_traceback(None) from None
    if backend and (reason := registry.why_unavailable(backend)):
        item.add_marker(pytest.mark.skip(reason=reason))  # A marker reports the test's own line.
    with _skipping_optional_backend(item):
        yield


def _checks_examples(item: pytest.Item) -> bool:
    """Whether it is a test of Hypothesis's, in a module that has imported from this package."""
    if not getattr(getattr(item, "obj", None), "is_hypothesis_test", False):
        return False
    found = (
        inspect.getmodule(each)
        for each in vars(getattr(item, "module", item)).values()
        if inspect.ismodule(each) or inspect.isfunction(each)
    )
    return any(module and module.__name__.partition(".")[0] == __name__.partition(".")[0] for module in found)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    if _checks_examples(item):
        from ..api import functions  # noqa: F401
        from .hosts import ItemHost

        ItemHost(item).warm_up()
    with _skipping_optional_backend(item):
        yield
    if plan := item.stash.get(PLAN, None):
        plan.uses_fixture |= plan.backend is not None
        try:
            plan.refuse_unused()
        except PerfguardError as error:
            raise error.with_traceback(None) from None
        if plan.skip_after:
            pytest.skip(plan.skip_after)


def _group_by_backend(items: list[pytest.Item]) -> None:
    """Order the tests so that a lasting fixture is built once for each backend.

    Only tests with such a fixture move. pytest's own grouping goes by a backend's place in each test's list.
    """
    groups: dict[str | None, list[pytest.Item]] = {}
    for item in items:
        groups.setdefault(backend_of(item) if has_lasting_fixture(item) else None, []).append(item)
    others = groups.pop(None, [])
    if moved := [item for group in groups.values() for item in group]:
        # They go ahead of that module's other tests, whose own backend would be torn down with the module.
        start = next(index for index, item in enumerate(items) if item.path == moved[0].path)
        items[:] = [*others[:start], *moved, *others[start:]]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    _group_by_backend(items)
    if config.getoption("benchmark_only", False):
        from .benchmark_bridge import keep_under_benchmark_only

        keep_under_benchmark_only(items)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    plan = item.stash.get(PLAN, None)
    if plan is None:
        return report
    skip: SkipRecord | None = None
    is_expected = hasattr(report, "wasxfail")
    if report.skipped and isinstance(report.longrepr, tuple) and not is_expected:
        reason = report.longrepr[2].removeprefix("Skipped: ")
        # The user wants to see the test's line, and not one of ours.
        if reason == plan.skip_after or plan.cannot_take_model or "pytest_perfguard" in Path(report.longrepr[0]).parts:
            report.longrepr = (str(item.path), (item.location[1] or 0) + 1, report.longrepr[2])
        if plan.backend and reason != plan.skip_after:
            # No kind of model runs on all three CUDA backends.
            required = plan.settings.required
            if plan.backend in (required if plan.cannot_take_model else expand_cuda(required)):
                report.outcome = "failed"
                report.longrepr = f"--perfguard-require asks for {plan.backend}, but the test skipped: {reason}"
            else:
                skip = {**place_in_grid(item), "backend": plan.backend, "reason": reason}
    if plan.records or skip:
        errors = with_causes(call.excinfo.value) if call.excinfo and (report.failed or is_expected) else ()
        ended_by_a_check = any(error is plan.raised for error in errors)
        failed = [record for record in plan.records if record["kind"] != "pass"]
        for record in plan.records:
            is_the_end = ended_by_a_check and any(record is last for last in failed[-1:])
            record["expected_to_fail"], record["caught"] = is_expected, record["kind"] != "pass" and not is_the_end
        attach(report, plan.records, skip, plan.packed_bundles)
        plan.records, plan.packed_bundles, plan.raised = [], {}, None
    return report
