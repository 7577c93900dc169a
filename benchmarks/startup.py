"""What the plugin adds to `pytest --collect-only` in a project that does not use it."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import print_table

PAIRS = 40


def collect(folder: str, *plugins: str) -> float:
    # With other plugins off, none of them has already imported what ours needs.
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command, start = [sys.executable, "-m", "pytest", "--collect-only", *plugins], time.perf_counter()
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    plugins = {"perfguard": "pytest_perfguard.plugin", "pytest-benchmark": "pytest_benchmark.plugin"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_plain.py").write_text("def test_plain():\n    assert 1 + 1 == 2\n")
        rows = []
        for name, module in plugins.items():
            added = statistics.median(collect(folder, "-p", module) - collect(folder) for _ in range(PAIRS))
            rows.append([name, f"{1000 * added:.0f} ms"])
    print_table(f"Added to a run, as the median of {PAIRS} pairs", ["Plugin", "Time"], rows)


if __name__ == "__main__":
    main()
