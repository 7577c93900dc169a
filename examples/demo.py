"""What `make demo` runs: the examples, the failure on purpose, and its replay."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def step(title, arguments, expected_status):
    print(f"\n### {title}\n$ python -m {' '.join(arguments)}", flush=True)
    status = subprocess.run([sys.executable, "-m", *arguments], cwd=ROOT).returncode
    if status != expected_status:
        sys.exit(f"That exited with {status}, and should have with {expected_status}.")


def main():
    pytest = ["pytest", "-q", "-rN", "--tb=short", "--show-capture=no", "--disable-warnings", "-pno:benchmark"]
    step(
        "1 of 3: the examples pass",
        [*pytest, "examples", "--perfguard-require=numpy,torch,onnxruntime", *sys.argv[1:]],
        0,
    )
    step("2 of 3: this one fails on purpose", [*pytest, "examples/fails_on_purpose.py"], 1)
    bundle = max(ROOT.glob(".perfguard/bundles/test_export-onnxruntime-*"), key=lambda path: path.stat().st_mtime)
    bundle = bundle.relative_to(ROOT)
    step("3 of 3: its bundle reproduces the failure", ["pytest_perfguard", "replay", "--trust", str(bundle)], 1)
    print(f"\nAll three went as expected. For plots, open {bundle / 'report.html'}")


if __name__ == "__main__":
    main()
