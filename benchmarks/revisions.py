"""False failures on identical code, and 20% regressions caught, by --perfguard-against on a busy machine."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from common import neighbours, print_table

CHECKS_PER_RUN = 5  # every run has new processes, and with them new luck
LIBRARY = """
import numpy as np

def sines(x, times):
    for _ in range(times):
        y = np.sin(x)
    return y

def same(x):
    return sines(x, 10)

def slower(x):
    return sines(x, {times})
"""
TESTS = f"""
import lib, numpy as np, pytest

@pytest.mark.parametrize("name", ["same", "slower"])
@pytest.mark.parametrize("number", range({CHECKS_PER_RUN}))
def test(perfguard, name, number):
    perfguard.track(getattr(lib, name), np.random.default_rng().random(2_000))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    runs, seen = parser.parse_args().runs, Counter[tuple[str, str]]()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "lib.py").write_text(LIBRARY.format(times=10))
        (folder / "test_it.py").write_text(TESTS)
        identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
        for arguments in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Old"]):
            subprocess.run(["git", *arguments], cwd=folder, check=True)
        (folder / "lib.py").write_text(LIBRARY.format(times=12))
        flags = ["--disable-plugin-autoload", "-ppytest_perfguard.plugin", "--perfguard-against=HEAD"]
        with neighbours(3):
            for _ in range(runs):
                command = [sys.executable, "-m", "pytest", *flags, "--perfguard-json=report.json"]
                subprocess.run(command, cwd=folder, capture_output=True)
                for check in json.loads((folder / "report.json").read_text())["checks"]:
                    assert check["timing"], check
                    code = check["parameters"].partition("-")[2]
                    seen.update([(code, check["kind"]), (code, "all"), (code, check["verdict"] + " verdict")])
    rows = [
        [label, f"{seen[code, 'speed']} of {seen[code, 'all']}", seen[code, "inconclusive verdict"]]
        for code, label in (("same", "identical"), ("slower", "20% slower"))
    ]
    print_table("max_regression=1.10, beside three busy neighbours", ["Code", "Failed", "Undecided"], rows)


if __name__ == "__main__":
    main()
