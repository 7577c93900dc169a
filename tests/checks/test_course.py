"""The course of a comparison: which calls a side gets, and what a failure says about the steps after it."""

import itertools
import typing
from collections import Counter

import numpy as np
import pytest
from helpers import bundle_of, compare, compare_assertion, normal, passes

from pytest_perfguard.cli import main
from pytest_perfguard.inputs.kinds import KINDS
from pytest_perfguard.typed_options import KindOfInput

X = normal(8, 10)
TIMED = {"budget": 0.1, "max_slowdown": 1000}


def calls_in(reference, candidate, *args, **options):
    calls = Counter()

    def counted(role, side):
        return lambda *given: calls.update([role]) or side(*given)

    compare(counted(0, reference), counted(1, candidate), *args, **{"diagnosis_budget": 0, **options})
    return calls[0], calls[1]


def test_a_plain_bug_costs_few_calls():
    assert calls_in(lambda x: x * 2, lambda x: x * 3, X) == (2, 1)
    assert calls_in(lambda x: x * 2, lambda x: x * 2.02, X) == (5, 1)
    assert calls_in(lambda x: x * 2, lambda x: x * 3, X, atol=1e-3) == (1, 1)
    assert calls_in(lambda x: x * 2, lambda x: x * 3, np.arange(9)) == (1, 1)


def test_with_no_budget_a_varied_failure_is_not_shrunk():
    def first_rows(x):
        return x[:9].sum(0)

    whole, quick = (compare(lambda x: x.sum(0), first_rows, X, vary=True, diagnosis_budget=each) for each in (20, 0))
    assert whole.kind == quick.kind == "mismatch"
    assert "length 10, not 8" in whole.message and "length 17, not 8" in quick.message


def test_every_kind_of_input_has_its_name_among_the_options():
    assert {kind.name for kind in KINDS} == set(typing.get_args(KindOfInput))


def jittering():
    rng = np.random.default_rng(0)
    return lambda x: np.where(rng.random(x.shape) < 0.5, np.nextafter(np.sin(x), np.float32(9)), np.sin(x))


def test_a_wrong_later_call_fails_beside_a_reference_that_jitters():
    calls = itertools.count()
    outcome = compare(jittering(), lambda x: np.sin(x) * (not next(calls)), X, **TIMED)
    assert outcome.kind == "mismatch" and "after timing" in outcome.message
    assert not passes(jittering(), jittering(), X, **TIMED).notes


def test_an_output_that_moves_leaves_the_others_checked():
    def side(is_right):
        calls = itertools.count()
        return lambda x: {"calls": (call := next(calls)), "y": np.sin(x) * is_right(call)}

    outcome = passes(side(lambda _: 1), side(lambda _: 1), X, vary=["signs"], **TIMED)
    assert "both sides change calls from call to call" in outcome.notes[0] and not outcome.varied["dropped"]
    assert compare(side(lambda _: 1), side(lambda call: call == 0), X, **TIMED).kind == "mismatch"


def test_an_output_that_moves_on_varied_inputs_is_named():
    def side(step):
        calls = itertools.count(0, step)
        return lambda x: {"calls": next(calls), "y": np.sin(x)}

    assert passes(side(1), side(2), X, vary=["signs"]).notes[0].endswith("the reference differ there: calls")


def test_a_failure_names_the_steps_that_it_kept_from_running(pretend):
    wrong = compare(abs, np.sin, X, vary=True, max_memory_ratio=9, **TIMED)
    assert "not run   max_memory_ratio, max_slowdown, vary;" in wrong.message
    quick, slow = pretend(1e-3), pretend(1e-2)
    assert "not run   vary;" in compare(lambda _: quick(), lambda _: slow(), X, vary=True, min_speedup=1).message
    assert "not run" not in compare(abs, np.sin, X).message
    assert compare(abs, lambda x: 1 / 0, X, vary=True).account.error_notes[0].startswith("not run   vary")


def test_a_later_failure_leaves_an_earlier_finding_standing():
    outcome = compare(abs, lambda x: x + 0, np.abs(X), vary=True, **TIMED)
    assert outcome.message.startswith("candidate differs from reference on a varied input")
    assert outcome.result().speedup and "max_slowdown" not in outcome.message and not outcome.diff.ok


@pytest.mark.parametrize(
    ("given", "is_short"), [({}, True), ({"alpha": 0.001}, False), ({"on_inconclusive": "estimate"}, False)]
)
def test_an_option_counts_even_if_it_equals_the_default(pretend, given, is_short):
    assert compare(pretend(1.0), pretend(0.1), min_speedup=2, budget=100, **given).timing.stopped_early == is_short


INTERRUPTED = """
    import itertools
    calls = itertools.count()

    def candidate(x):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return x * 3

    def test_it(perfguard): perfguard.compare(lambda x: x * 2, candidate, np.arange(12.0).reshape(4, 3))
    def test_later(): pass
"""


def test_ctrl_c_during_diagnosis_keeps_the_mismatch_and_stops_the_run(run_tests):
    result = run_tests(INTERRUPTED)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        ["*candidate differs from reference", "*Ctrl-C ended the search*", "*perfguard replay*"]
    )
    assert result.ret == pytest.ExitCode.INTERRUPTED


def test_ctrl_c_during_diagnosis_outside_pytest(pytester):
    script = pytester.makepyfile(script=INTERRUPTED)
    script.write_text(f"import numpy as np, pytest_perfguard\n{script.read_text()}\ntest_it(pytest_perfguard)")
    result = pytester.runpython(script)
    result.stderr.fnmatch_lines(["*candidate differs from reference", "KeyboardInterrupt"])


REPLAYED = {
    "a limit on speed": (
        "lambda x: np.array([row @ row for row in x])",
        "np.einsum('ij,ij->i', x, x) * (1 if len(x) > 1 or FIXED else 2)",
        "(2000, 6)",
        "vary=True, min_speedup=5",
    ),
    "an atol that grew": (
        "lambda x: x * np.float32(0.1)",
        "(x if FIXED else np.minimum(x, 500)) / np.float32(10)",
        "(8, 10)",
        "vary=['scale'], atol=1e-6, rtol=0",
    ),
    "a reference that overflows": (
        "lambda x: (np.log1p(np.exp(x)), x)",
        "np.logaddexp(x, 0), x if FIXED else np.minimum(x, 50)",
        "(8, 10)",
        "vary=['scale']",
    ),
}


@pytest.mark.parametrize("what", REPLAYED)
def test_the_replay_of_a_varied_failure_confirms_a_fix(run_tests, pytester, what):
    source = """
    FIXED = {}
    def candidate(x): return {{1}}
    def test_it(perfguard):
        perfguard.compare({{0}}, candidate, np.random.default_rng(0).standard_normal({{2}}, "f4"), {{3}})
    """
    run_tests(source.format(False).format(*REPLAYED[what])).assert_outcomes(failed=1)
    (bundle,) = (pytester.path / ".perfguard/bundles").glob("test_it*")
    for is_fixed in (False, True):
        result = run_tests(source.format(is_fixed).format(*REPLAYED[what]), f"--perfguard-replay={bundle}")
        result.assert_outcomes(passed=is_fixed, failed=not is_fixed)


def test_the_replay_of_a_second_call_calls_twice(tmp_path):
    class Forgetful:
        calls = 0

        def __call__(self, x):
            self.calls += 1
            return x * (self.calls % 2)

    path = bundle_of(compare_assertion(np.copy, Forgetful(), X, vary=True, diagnosis_budget=0), tmp_path).path
    assert main(["replay", "--trust", str(path)]) == 1
