"""A profile of one side."""

from pytest_perfguard.arrays.cases import Case
from pytest_perfguard.options import Options
from pytest_perfguard.running.profiling import take_profile
from pytest_perfguard.running.side import Side


def test_generated_functions_with_one_name_add_up():
    hooks = [eval(compile(f"lambda: {number}", "<generated>", "eval")) for number in range(50)]

    def run():
        for hook in hooks:
            hook()

    stats = take_profile(Side("candidate", run, Options()), Case((), {})).stats
    _, calls, _, _, callers = stats["<generated>", 1, "<lambda>"]
    assert calls == 50 and [(key[2], each[0]) for key, each in callers.items()] == [("run", 50)]
