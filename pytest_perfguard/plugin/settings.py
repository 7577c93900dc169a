"""Command-line flags and ini keys."""

import argparse
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from ..api.host import DEFAULT_BUNDLE_SIZE, DEFAULT_DIRECTORY, BundlePlace
from ..backends.names import DEFAULT_BACKENDS, backend_list, expand_cuda
from ..bundle.run_room import RunRoom
from ..errors import PerfguardError
from ..options import PLAIN_OPTIONS, POLICIES, RULES, Level, to_switch, value_from_text
from ..wording import quoted, suggest

# Optional parts of the plugin are registered under these names.
AGAINST, HELPER, REPLAY = "perfguard-against", "perfguard-helper", "perfguard-replay"
_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
_INI_HELP = {
    "backends": "backends for tests that name none (default: numpy, torch, onnxruntime, cuda)",
    "max_bundle_size": "the most that one bundle holds, such as 200 MiB (default: 1 GiB); a run's take 5 times that",
    "benchmarks": "under --perfguard-against, also gate tests written for pytest-benchmark or pytest-codspeed",
    "together": "under a gate, let both revisions make a slow call at the same time, on one core",
    "build": "the command that builds the old revision's compiled extensions in place",
    **{name: f"default for {name}: {RULES[name].expected}" for name in PLAIN_OPTIONS},
}
INI_NAMES = tuple(_INI_HELP)


class GateSettings(NamedTuple):
    ref: str | None
    python: str | None
    build: str | None
    takes_benchmarks: bool
    new_checks_fail: bool
    is_required: bool
    may_overlap: bool

    @property
    def name(self) -> str | None:
        """What the run is against."""
        if self.ref is None and self.python is None:
            return None
        return " in ".join(filter(None, [self.ref, self.python]))

    def flags_for(self, commit: str | None) -> list[str]:
        """Give the flags that repeat this gate in a shell, where a name such as HEAD may mean another commit.

        The build's command is left out, since it may hold a password.
        """
        if self.name is None:
            return []
        values = {"against": commit or self.ref, "against-python": self.python}
        switches = {
            "benchmarks": self.takes_benchmarks,
            "together": self.may_overlap,
            "on-new=fail": self.new_checks_fail,
        }
        flags = [f"--perfguard-{name}={quoted(value)}" for name, value in values.items() if value]
        return flags + [f"--perfguard-{name}" for name, is_on in switches.items() if is_on]


class Settings(NamedTuple):
    flags: Level
    ini: Level
    default_backends: tuple[str, ...]
    only_backends: tuple[str, ...] | None
    required: list[str]  # These are as the user gave them, so "cuda" is one entry.
    timing_off_by: str | None  # This flag switched timing off.
    skips_timed_tests: bool
    reports: dict[str, Path]  # The key is the format.
    bundles: BundlePlace
    gate: GateSettings


SETTINGS = pytest.StashKey[Settings]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("perfguard", "equal outputs and speed ratios across backends").addoption
    add(
        "--perfguard-backends",
        action="append",
        metavar="NAMES",
        help="of each test's backends, run only these",
    )
    add(
        "--perfguard-require",
        action="append",
        metavar="NAMES",
        help="fail if these backends skip or never run",
    )
    add("--perfguard-no-timing", action="store_true", help="check outputs only")
    add("--perfguard-budget", metavar="SECONDS", help="time for each check (default: 10)")
    add("--perfguard-on-inconclusive", metavar="POLICY", help=f"{', '.join(POLICIES)} (default: estimate)")
    add("--perfguard-dir", metavar="PATH", help="where bundles go (default: .perfguard in the root directory)")
    add(
        "--perfguard-replay",
        metavar="BUNDLE",
        help="run the bundle's test, as it is today, on the saved inputs",
    )
    add("--perfguard-record", action="store_true", help="make or renew the recordings of the tests that run")
    add("--perfguard-json", metavar="PATH", help="write every check, with its samples, as JSON")
    add("--perfguard-markdown", metavar="PATH", help="write a summary for a CI job or a pull request")
    add("--perfguard-html", metavar="PATH", help="write a report with plots, as one file")
    add("--perfguard-against", metavar="GIT_REF", help="gate each candidate against the source at this revision")
    add("--perfguard-against-python", metavar="PATH", help="gate each candidate against another environment")
    add("--perfguard-benchmarks", action="store_true", help=_INI_HELP["benchmarks"])
    add("--perfguard-together", action="store_true", help=_INI_HELP["together"])
    add("--perfguard-build", metavar="COMMAND", help=_INI_HELP["build"])
    add(
        "--perfguard-on-new",
        choices=("skip", "fail"),
        default="skip",
        help="what a check does that cannot run at the old revision (default: skip)",
    )
    add("--perfguard-require-gate", action="store_true", help="fail if no check was gated against another revision")
    for name, text in _INI_HELP.items():
        parser.addini(f"perfguard_{name}", text, default=None)


def _ini_values(config: pytest.Config) -> dict[str, Any]:
    """Our ini keys as the user typed them.

    ``getini`` allows one type for each key, and so refuses either ``5`` or ``"5"`` in TOML; nor can it list
    keys, and pytest only warns about a misspelt one. So this reads pytest's private store of them.
    """
    stored: Any = config._inicfg if hasattr(config, "_inicfg") else vars(config).get("inicfg", {})
    values = {key: getattr(value, "value", value) for key, value in stored.items()}
    values.update(text.split("=", 1) for text in config.getoption("override_ini") or () if "=" in text)
    found = {}
    for key, value in values.items():
        if not key.lower().startswith(("perfguard_", "perfguard-")):
            continue
        known = [f"perfguard_{name}" for name in _INI_HELP]
        if key not in known:
            raise PerfguardError(f"unknown ini key {key!r}. {suggest(key, known)}")
        if isinstance(value, str) and key != "perfguard_build":  # A command has its own uses for ; and #.
            value = re.sub(r"(^|\s)[#;].*", "", value).strip()  # A comment may follow the value.
        found[key.removeprefix("perfguard_")] = value
    return found


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt]?)(?:i?b)?", text.strip("\"' ").lower())
    if not match or not float(match[1]):
        raise PerfguardError(f"perfguard_max_bundle_size={text!r} is not valid: it must be a size, such as 200 MiB.")
    return int(float(match[1]) * _UNITS[match[2]])


def path_from_flag(config: pytest.Config, text: str) -> Path:
    return Path(os.path.normpath(config.invocation_params.dir / Path(text).expanduser()))


def _typed_benchmark_flag(config: pytest.Config) -> str | None:
    """The pytest-benchmark flag that switches timing off. One in addopts is meant for that plugin's own tests."""
    for flag, overruled_by in (("--benchmark-skip", "benchmark_only"), ("--benchmark-disable", "benchmark_enable")):
        if flag in config.invocation_params.args and not config.getoption(overruled_by, False):
            return flag
    return None


def _switch_benchmarks_on(config: pytest.Config) -> None:
    """Many projects switch benchmarks off in addopts, and on again in the job that runs them."""
    for name in ("skip", "disable"):
        if f"--benchmark-{name}" not in config.invocation_params.args and hasattr(config.option, f"benchmark_{name}"):
            setattr(config.option, f"benchmark_{name}", False)


def _switch(config: pytest.Config, ini: dict[str, Any], name: str) -> bool:
    """Whether a flag or its ini key is on. The key is taken out of ``ini``."""
    text = ini.pop(name, False)
    try:
        return to_switch(str(text).strip("\"'")) or bool(config.getoption(f"perfguard_{name}"))
    except ValueError:
        raise PerfguardError(f"perfguard_{name}={text!r} is not valid: it must be true or false.") from None


def _gate_settings(config: pytest.Config, ini: dict[str, Any]) -> GateSettings:
    """Read the gate's flags, and take its keys out of ``ini``."""
    build = ini.pop("build", None)
    if not isinstance(build, str | None):
        raise PerfguardError(f"perfguard_build={build!r} is not valid: it must be one string, as a shell takes it.")
    if build:  # The whole command may be in quotes, as it would be in TOML.
        build = re.sub(r"""^(["'])([^"']*)\1$""", r"\2", build.strip())
    return GateSettings(
        ref=config.getoption("perfguard_against"),
        python=config.getoption("perfguard_against_python"),
        build=config.getoption("perfguard_build") or build or None,
        takes_benchmarks=_switch(config, ini, "benchmarks"),
        new_checks_fail=config.getoption("perfguard_on_new") == "fail",
        is_required=config.getoption("perfguard_require_gate"),
        may_overlap=_switch(config, ini, "together"),
    )


def report_paths(config: pytest.Config, flags: argparse.Namespace) -> dict[str, Path]:
    paths = {}
    for name in ("json", "markdown", "html"):
        if (text := getattr(flags, f"perfguard_{name}", None)) is not None:
            paths[name] = path = path_from_flag(config, text)
            # With the path left out, the flag takes the next argument: a folder or a file of tests.
            if path.is_dir() or ".py::" in text or path.suffix == ".py":
                raise PerfguardError(f"--perfguard-{name}={text!r} is not valid: it must name a file to write.")
    return paths


def _refuse_empty_flags(config: pytest.Config) -> None:
    for name, value in vars(config.option).items():
        values = value if isinstance(value, list) else [value]
        if name.startswith("perfguard_") and any(isinstance(each, str) and not each.strip() for each in values):
            raise PerfguardError(
                f"--{name.replace('_', '-')} is empty, as happens when a shell variable is not set. "
                "Give it a value, or leave it out."
            )


def read_settings(config: pytest.Config) -> Settings:
    _refuse_empty_flags(config)
    flags = {
        name: value_from_text(name, text, f"in --perfguard-{name.replace('_', '-')}")
        for name in ("budget", "on_inconclusive")
        if (text := config.getoption(f"perfguard_{name}")) is not None
    }
    ini = _ini_values(config)
    defaults = DEFAULT_BACKENDS
    if "backends" in ini:
        defaults = expand_cuda(backend_list(ini.pop("backends"), "in perfguard_backends"))
    max_size = _size(str(ini.pop("max_bundle_size", DEFAULT_BUNDLE_SIZE)))
    only, required, directory = (config.getoption(f"perfguard_{name}") for name in ("backends", "require", "dir"))
    gate = _gate_settings(config, ini)
    if gate.takes_benchmarks and gate.name is not None:
        _switch_benchmarks_on(config)
    switched_off_by = _typed_benchmark_flag(config)
    return Settings(
        flags=flags,
        ini={name: value_from_text(name, str(text), f"in the ini key perfguard_{name}") for name, text in ini.items()},
        default_backends=defaults,
        only_backends=expand_cuda(backend_list(only, "in --perfguard-backends")) if only else None,
        required=backend_list(required, "in --perfguard-require") if required else [],
        timing_off_by="--perfguard-no-timing" if config.getoption("perfguard_no_timing") else switched_off_by,
        skips_timed_tests=switched_off_by == "--benchmark-skip",
        reports=report_paths(config, config.option),
        bundles=BundlePlace(
            directory=path_from_flag(config, directory) if directory else config.rootpath / DEFAULT_DIRECTORY,
            seen_from=config.invocation_params.dir,
            moved_by="--perfguard-dir",
            room=RunRoom(max_size),
        ),
        gate=gate,
    )
