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


def test_an_engine_is_a_backend_and_a_users_openvino_wins(pytester):
    info = pytester.mkdir("runtime-1.0.dist-info")
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: runtime\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[pytest_perfguard.backends]\nopenvino = added:Doubling\n")
    pytester.makepyfile(
        added="""
        import pytest_perfguard
        class Doubling(pytest_perfguard.Engine):
            def __init__(self, model, threads, options):
                pass
            def run(self, inputs):
                return [2 * inputs["x"]]
        """,
        test_it="""
        import numpy, onnx, pytest
        @pytest.mark.perfguard(backends=["openvino"])
        def test(perfguard):
            model = onnx.parser.parse_model("<ir_version: 9> g (double[2] x) => (double[2] y) { y = Neg(x) }")
            perfguard.compare(lambda x: 2 * x, perfguard.backend.load(model), numpy.ones(2))
        """,
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)
