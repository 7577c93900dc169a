"""Right verdicts on honest pairs and on bugs, in three float types, beside torch's two rules; and on training."""

import argparse
import contextlib
import functools
import logging
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import torch
from common import print_table
from rounding_cases import BUGS, HONEST, Case
from torch._dynamo.utils import same
from training_cases import HONEST_STEPS, WRONG_STEPS, Training

from pytest_perfguard import compare, diff

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
STEPS = 20


def holds(check: Callable[[], object]) -> bool:
    try:
        check()
    except AssertionError:
        return False
    return True


def verdicts(case: Case, inputs: list[torch.Tensor]) -> dict[str, bool]:
    """Whether each rule passes."""
    sides = case.reference, case.candidate
    reference, candidate = (side(*inputs) for side in sides)
    truth = case.reference(*(each.double() for each in inputs))
    return {
        "perfguard": holds(lambda: compare(*sides, *inputs)),
        "perfguard, `max_error_ratio=3`": holds(lambda: compare(*sides, *inputs, max_error_ratio=3)),
        "its default tolerances alone": diff(reference, candidate).ok,
        "`torch.testing.assert_close`": holds(lambda: torch.testing.assert_close(candidate, reference)),
        "dynamo's `same`, with float64": bool(same(reference, candidate, fp64_ref=truth)),
    }


def wrong_verdicts(training: Training, is_honest: bool, seed: int) -> int:
    """Each step starts from where the reference has brought the model."""
    torch.manual_seed(seed)
    model, wrong = training.model(), 0
    optimiser = training.optimiser(model.parameters())
    for _ in range(STEPS):
        args = model, optimiser, torch.randn(16, 8, 32), torch.randint(4, (16,))
        check = functools.partial(compare, training.reference, training.candidate, *args, diagnosis_budget=0)
        wrong += holds(check) != is_honest
        training.reference(*args)
    return wrong


def print_training(seed: int) -> None:
    rows = []
    for kind, trainings in (("honest", HONEST_STEPS), ("wrong", WRONG_STEPS)):
        found = {name: wrong_verdicts(each, kind == "honest", seed) for name, each in trainings.items()}
        names = ", ".join(f"{name} ({number})" for name, number in found.items() if number)
        rows.append([f"{len(found)} {kind}", STEPS * len(found), sum(found.values()), names])
    print_table("Training steps", ["Pairs", "Steps", "Wrong verdicts", "In"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--training-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = options.seeds
    logging.disable(logging.ERROR)
    wrong: dict[tuple[str, torch.dtype, bool], list[str]] = defaultdict(list)  # by rule, dtype and whether honest
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path(".perfguard").touch()  # No bundle can be written where a file has their folder's name.
        print_training(options.training_seed)
        for name, case in (HONEST | BUGS).items():
            for dtype in DTYPES:
                for seed in range(seeds):
                    for rule, passes in (found := verdicts(case, case.inputs(dtype, seed))).items():
                        wrong[rule, dtype, name in HONEST] += [name] * (passes != (name in HONEST))
    rows = [
        [rule, *(f"{len(wrong[rule, each, True])} / {len(wrong[rule, each, False])}" for each in DTYPES)]
        for rule in found
    ]
    title = f"False alarms in {seeds * len(HONEST)} / bugs missed in {seeds * len(BUGS)}"
    print_table(title, ["Rule", *(str(dtype).removeprefix("torch.") for dtype in DTYPES)], rows)
    for (rule, dtype, is_honest), names in wrong.items():
        if names and rule in list(found)[:3]:
            print(f"{rule}, {dtype}, {'false alarms' if is_honest else 'missed'}: {', '.join(dict.fromkeys(names))}")


if __name__ == "__main__":
    main()
