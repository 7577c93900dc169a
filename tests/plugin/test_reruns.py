"""pytest-rerunfailures."""


def test_only_the_last_attempt_of_a_rerun_counts(run_tests, pytester):
    source = """
    attempts = []
    @pytest.mark.flaky(reruns=2)
    def test(perfguard):
        attempts.append(1)
        count = len(attempts)
        perfguard.compare(lambda: 3, lambda: count)
    """
    result = run_tests(source, "--junitxml=junit.xml")
    assert result.parseoutcomes() == {"passed": 1, "rerun": 2}
    result.stdout.fnmatch_lines(["1 check: 1 passed"])
    assert len(list((pytester.path / ".perfguard/bundles").iterdir())) == 1
