"""Recordings that a release wrote still give their verdicts. Never regenerate them."""

import functools
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

from pytest_perfguard import case

SAMPLES = Path(__file__).parents[1] / "data" / "recordings-format-1"


def with_sample(studio, name):
    shutil.copytree(SAMPLES / name, studio.file.parent)


def waves(size, dtype=np.float32):
    return np.sin(np.arange(1.0, size + 1) * 1.7).astype(dtype)


def plain(x, total, *, label, table, rate=1.0):
    total += rate * x[:4]
    return {"y": np.tanh(x), "draws": np.random.rand() + random.random(), "label": label * 2, "table": table[::-1]}


def plain_cases():
    import pandas as pd

    table = pd.DataFrame({"name": ["a", None], "size": [0.5, np.nan]})
    return [case(waves(64, dtype), waves(4), label="é", table=table) for dtype in (np.float32, np.float16)]


def steep(x, way=1):
    """Its answer is so sensitive to rounding that only its recorded movement lets another way pass."""
    return np.sin(1e9 * x) if way == 1 else np.sin(1e3 * (x * 1e6))


def module(slope=0.1):
    import torch

    layers = torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3), torch.nn.Dropout(0.25), torch.nn.LeakyReLU(slope)
    layers[0].weight.data, layers[0].bias.data = torch.tensor(waves(12)).reshape(3, 4), torch.tensor(waves(3))
    return torch.nn.Sequential(*layers)


def module_cases():
    import torch

    return [torch.tensor(waves(24)).reshape(6, 4) ** power for power in (2, 3)]


@pytest.mark.full_install
def test_changes_draws_text_and_a_table(studio):
    def off_in_16_bits(x, *args, **kwargs):
        return plain(x, *args, **kwargs) | {"y": np.tanh(x * (1 if x.dtype == np.float32 else 1.002))}

    with_sample(studio, "plain")
    studio.passes(plain, cases=plain_cases())
    assert studio.passes(plain, cases=plain_cases(), per_output={"y": {"max_error_ratio": 3}}).error_ratio
    assert "change of total" in studio.check(functools.partial(plain, rate=1.01), cases=plain_cases()).message
    assert "when both run in float64 on case 1" in studio.check(off_in_16_bits, cases=plain_cases()).message


def test_movement(studio):
    with_sample(studio, "steep")
    assert studio.passes(functools.partial(steep, way=2), waves(64, np.float64)).excused


@pytest.mark.full_install
def test_gradients_buffers_and_dropout(studio):
    with_sample(studio, "module")
    studio.passes(module(), cases=module_cases(), grad=True)
    assert "grad of 0.weight" in studio.check(module(slope=0.11), cases=module_cases(), grad=True).message
