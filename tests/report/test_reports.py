"""What the reports keep, and what they say of trouble."""

import json
import shutil
from pathlib import Path

import pytest
from samples import FOR_REPORTS


def test_a_stored_report_keeps_its_keys(run_tests, pytester):
    """Users' scripts read these. Never edit the stored file: keys may be added, and none may go."""
    stored = json.loads((Path(__file__).parents[1] / "data/report-format-1.json").read_text())
    run_tests(FOR_REPORTS, "--perfguard-json=report.json")
    today = json.loads((pytester.path / "report.json").read_text())
    for pick in (lambda r: r, lambda r: r["skipped"][0], lambda r: r["checks"][0], lambda r: r["checks"][0]["timing"]):
        assert {key: type(pick(today)[key]) for key in pick(stored)} == {
            key: type(each) for key, each in pick(stored).items()
        }


def keys_of(value, path=""):
    if isinstance(value, list):
        return {key for each in value for key in keys_of(each, path)}
    if not isinstance(value, dict) or path.endswith(("environment", "extra_info")):
        return set()
    return {key for name, each in value.items() for key in (f"{path}.{name}", *keys_of(each, f"{path}.{name}"))}


@pytest.mark.full_install
def test_the_report_of_0_3_0_has_no_key_that_is_gone(project, released_bundles):
    """The tests behind that report run again, with today's code."""
    stored = json.loads((Path(__file__).parents[1] / "data/report-0.3.0.json").read_text())
    gate = released_bundles / "test_module_with_data-1a2ae42f/code"
    shutil.copytree(
        released_bundles / "test_gate_speed-afadb68b/old/code/modules", project.root / "src", dirs_exist_ok=True
    )
    (project.root / "tests/test_it.py").unlink()
    project.commit()
    shutil.copytree(gate / "modules", project.root / "src", dirs_exist_ok=True)
    shutil.copy(gate / "sources/0_test_plain.py", project.root / "tests/test_plain.py")
    (source,) = released_bundles.glob("test_gradients-*/code/sources/*")
    shutil.copy(source, project.root / "tests/test_models.py")
    project.run("-k", "not export and not benchmark", "--perfguard-budget=0.2")
    assert keys_of(stored) - keys_of(json.loads((project.root / "report.json").read_text())) == set()


@pytest.mark.full_install
def test_the_report_of_0_4_0_has_no_key_that_is_gone(project, released_bundles):
    stored = json.loads((Path(__file__).parents[1] / "data/report-0.4.0.json").read_text())
    gate = released_bundles / "test_gated_speed-caec7ec3"
    shutil.copytree(gate / "old/code/modules", project.root / "src", dirs_exist_ok=True)
    (project.root / "tests/test_it.py").unlink()
    project.commit()
    shutil.copytree(gate / "code/modules", project.root / "src", dirs_exist_ok=True)
    for bundle, name in [("test_snr-*", "test_plain.py"), ("test_training-*", "test_frameworks.py")]:
        (source,) = released_bundles.glob(f"{bundle}/code/sources/*")
        shutil.copy(source, project.root / "tests" / name)
    project.run("-k", "not exported and not training and not frames", "--perfguard-budget=0.2")
    assert keys_of(stored) - keys_of(json.loads((project.root / "report.json").read_text())) == set()


def test_a_report_does_not_look_clean_when_the_run_was_not(run_tests, pytester):
    run_tests("def test(perfguard):\n    perfguard.compare(1, 2)", "--perfguard-markdown=report.md")
    assert "1 other test failed (see pytest's output): test_it.py::test" in (pytester.path / "report.md").read_text()
    run_tests("def test():\n    pytest.exit('enough', 1)", "--perfguard-markdown=report.md")
    assert "pytest exited with status 1" in (pytester.path / "report.md").read_text()


def test_a_report_path_that_cannot_be_written(run_tests, pytester):
    assert run_tests("def test(): pass", "--perfguard-json", "test_it.py").ret == pytest.ExitCode.USAGE_ERROR
    result = run_tests("def test(): pass", "--perfguard-json=test_it.py/below.json")
    assert result.ret != 0
    result.stdout.fnmatch_lines(["FAILED: cannot write the json report*"])
