"""A backend from another package's entry point."""


def test_other_packages_add_backends(pytester):
    info = pytester.mkdir("shifted-1.0.dist-info")
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: shifted\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[pytest_perfguard.backends]\nMy_Device = added:Mine\nbroken = gone:Nothing\n"
    )
    pytester.makepyfile(
        added="import numpy, pytest_perfguard\nclass Mine(pytest_perfguard.Backend):\n    xp = numpy",
        test_it="""
        import pytest
        @pytest.mark.perfguard(backends=["my_device", "broken"])
        def test(perfguard):
            perfguard.compare(abs, perfguard.backend.load(my_device=abs), -1.0)
        """,
    )
    result = pytester.runpytest_subprocess("--perfguard-require=my_device")
    result.assert_outcomes(passed=1, skipped=1)
    result.stdout.fnmatch_lines(["skipped 1 test on broken: ModuleNotFoundError*gone*"])


# Kinds of fault that users have reported to these libraries. The expected verdicts are model-labelled.
