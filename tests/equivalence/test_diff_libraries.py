"""The diff on torch, jax, pandas and transformers values. The expected verdicts are model-labelled."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import torch
from table_samples import MIXED
from transformers.modeling_outputs import SequenceClassifierOutput

from pytest_perfguard import PerfguardError, diff

GRID = torch.arange(6.0).reshape(2, 3)
FRAME = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]})


def coo(indices, values):
    return torch.sparse_coo_tensor([indices], values, (4,), check_invariants=True)


EQUAL = {
    "torch and numpy": (GRID.numpy(), GRID),
    "jax and torch": (GRID, jnp.asarray(GRID.numpy())),
    "bfloat16 across libraries": (GRID.bfloat16(), jnp.asarray(GRID.numpy(), jnp.bfloat16)),
    "float8": (GRID.to(torch.float8_e4m3fn), GRID.to(torch.float8_e5m2)),
    "with a gradient": (2 * GRID, 2 * GRID.clone().requires_grad_()),
    "conjugate view": (torch.tensor([2 - 1j]), torch.tensor([2 + 1j]).conj()),
    "uncoalesced": (coo([2], [5.0]), coo([2, 2], [1.0, 4.0])),
    "sparse and dense": (torch.tensor([0, 0, 5.0, 0]), coo([2], [5.0])),
    "hybrid sparse": (GRID, GRID.to_sparse(1)),
    "named return": (GRID.max(1), {"values": np.float32([2, 5]), "indices": np.array([2, 2])}),
    "model output": (SequenceClassifierOutput(logits=GRID), {"logits": GRID}),
    "column order": (FRAME, FRAME[["b", "a"]]),
    "frame and matrix": (FRAME, FRAME.to_numpy()),
    "frame and dict": (FRAME, {"a": [1.0, 2.0], "b": [3.0, 4.0]}),
    "frame and zipmap": (FRAME, FRAME.to_dict("records")),
    "series and array": (FRAME["a"], np.array([1.0, 2.0])),
    "extension types": (MIXED, MIXED.copy()),
    "timestamps": (MIXED["when"].dt.as_unit("ns"), list(MIXED["when"])),
    "series and dict": (FRAME["a"], {0: 1.0, 1: 2.0}),
    "frame and records": (FRAME, FRAME.to_records(index=False)),
    "frame and lists": (FRAME, FRAME.to_numpy().tolist()),
    "missing values": ([pd.NA, 1], [pd.NA, 1]),
    "time zones": (MIXED["when"], MIXED["when"].dt.tz_convert("Asia/Tokyo")),
}
DIFFERENT = {
    "float8": (torch.tensor([448.0]).to(torch.float8_e4m3fn), torch.tensor([-448.0]).to(torch.float8_e4m3fn)),
    "sparse": (coo([2], [5.0]), coo([1], [5.0])),
    "model output": (SequenceClassifierOutput(logits=GRID), SequenceClassifierOutput(logits=GRID + 1)),
    "swapped columns": (FRAME, FRAME.rename(columns={"a": "b", "b": "a"})),
    "other labels": (FRAME["a"], FRAME["a"].set_axis([1, 0])),
    "missing value": (MIXED, MIXED.assign(count=pd.array([1, 0], "Int64"))),
    "category": (MIXED, MIXED.assign(kind=pd.Categorical(["x", "x"]))),
    "an id beside floats": (FRAME.assign(id=[2**60, 0]), FRAME.assign(id=[2**60 + 1, 0])),
    "an id against lists": (FRAME.assign(id=[10**10, 0]), [[1.0, 3.0, 10**10 + 1], [2.0, 4.0, 0]]),
    "a dropped time zone": (MIXED["when"], MIXED["when"].dt.tz_localize(None)),
    "a nanosecond": (pd.Timestamp(1), pd.Timestamp(2)),
}


@pytest.mark.parametrize("name", EQUAL)
def test_equal(name):
    for pair in (EQUAL[name], EQUAL[name][::-1]):
        assert diff(*pair).max_abs in (0, None)
        assert diff(*pair), str(diff(*pair))


@pytest.mark.parametrize("name", DIFFERENT)
def test_different(name):
    assert not diff(*DIFFERENT[name])
    assert not diff(*DIFFERENT[name][::-1])


def test_meta_tensors_are_refused():
    with pytest.raises(PerfguardError, match="meta tensor"):
        diff(GRID.to("meta"), GRID.to("meta"))
