"""What a case ran on, and what it takes to run it again."""

import os
import platform
import re
from collections.abc import Iterable

from ..backends.state import current_settings, devices_in_use
from ..caches import cached
from ..report.records import Environment
from ..version import __version__
from .project import distributions_of

# Every replay needs these. Others are recorded only if the bundle's code or values use them.
CORE_LIBRARIES = (
    "numpy",
    "threadpoolctl",
    "cloudpickle",
    "filelock",
    "ml_dtypes",
    "array_api_compat",
    "narwhals",
    "psutil",
)
# Nothing else is recorded: an environment holds secrets.
_VARIABLES = (
    "OMP_NUM_THREADS",
    "OMP_WAIT_POLICY",
    "OPENBLAS_NUM_THREADS",
    "OPENBLAS_CORETYPE",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NPY_DISABLE_CPU_FEATURES",
    "ATEN_CPU_CAPABILITY",
    "CUDA_VISIBLE_DEVICES",
    "NVIDIA_TF32_OVERRIDE",
    "CUPY_TF32",
    "JAX_ENABLE_X64",
    "JAX_PLATFORMS",
    "TRITON_INTERPRET",
    "PYTHONHASHSEED",
)


@cached()
def _processor() -> str:
    try:
        with open("/proc/cpuinfo") as file:  # noqa: PTH123
            return next(line.partition(":")[2].strip() for line in file if line.startswith("model name"))
    except (OSError, StopIteration):
        return platform.processor() or platform.machine()


@cached()
def _versions(libraries: frozenset[str]) -> list[tuple[str, str]]:
    found = (each for library in libraries for each in distributions_of(library))
    return sorted((re.sub(r"[_.]", "-", each.name.lower()), each.version) for each in found)


def describe_environment(libraries: Iterable[str]) -> Environment:
    return {
        "python": platform.python_version(),
        "perfguard": __version__,
        "system": f"{platform.system()} {platform.machine()}",
        "processor": _processor(),
        "cores": os.cpu_count(),
        "devices": devices_in_use(),
        "packages": dict(_versions(frozenset({*CORE_LIBRARIES, *libraries}))),
        "settings": current_settings(),
        "variables": {name: os.environ[name] for name in _VARIABLES if name in os.environ},
    }


def requirements(environment: Environment) -> str:
    """The text has only names and versions, so that no URL or credential can get in."""
    lines = []
    for name, version in environment["packages"].items():
        public, _, build = version.partition("+")  # An index serves 2.1.0, not 2.1.0+cpu.
        lines.append(f"{name}=={public}" + (f"  # the {build} build" if build else ""))
    return "\n".join([f"# Recorded on Python {environment['python']}", *lines, ""])
