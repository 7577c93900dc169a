"""load(dynamic=): one export for every size, and exports that do not pile up."""

import gc
import weakref

import numpy as np
import pytest
import torch
from helpers import bundle_of, compare, compare_assertion, load, normal, passes

from pytest_perfguard import PerfguardError
from pytest_perfguard.backends.base import parts_of
from pytest_perfguard.backends.onnx import exports as export_cache
from pytest_perfguard.cli import main

X = normal(2, 12, 4)


@pytest.fixture(autouse=True)
def no_earlier_exports():
    export_cache.take_export_seconds()


class Pooling(torch.nn.Module):
    def __init__(self, longest=10**6):
        super().__init__()
        self.longest = longest

    def forward(self, tokens, scale=None):
        return tokens[:, -8:].mean(1) if tokens.shape[1] > self.longest else tokens.mean(1)


@pytest.mark.parametrize(("key", "x"), [("tokens", X), (0, X[:1, :1])])
def test_one_export_serves_every_size(key, x):
    module = Pooling().eval()
    outcome = passes(module, load("onnxruntime", module, dynamic={key: [0, -2]}), x, vary=["shapes"])
    assert outcome.varied["tried"]["shapes"] >= 4 and not outcome.notes
    assert len(export_cache.take_export_seconds()) == 1


def test_a_frozen_branch_is_found_and_replays_from_the_same_export(tmp_path, capsys):
    module = Pooling(longest=16).eval()
    loaded = load("onnxruntime", module, dynamic={"tokens": [1]})
    written = bundle_of(compare_assertion(module, loaded, X, vary=True), tmp_path)
    assert "on a varied input: axis 1 of length 17, not 12" in written.manifest["result"]["message"]
    assert main(["replay", "--trust", str(written.path)]) == 1
    assert capsys.readouterr().out.count("equals the saved one") == 2


def test_without_dynamic_only_the_batch_axis_varies():
    module = Pooling(longest=16).eval()
    assert "only the batch axis was varied" in passes(module, load("onnxruntime", module), X, vary=True).notes[0]
    assert len(export_cache.take_export_seconds()) == 1


class Frozen(torch.nn.Module):
    def forward(self, tokens):
        return tokens + torch.arange(12)[:, None]


@pytest.mark.parametrize(
    ("dynamic", "message"),
    [
        ({"tokens": [1]}, "froze axis 1 of tokens at length 12"),
        ({"token": [0]}, "Did you mean 'tokens'"),
        ({0: [3]}, "axis 3 for tokens"),
        ({"tokens": 1}, "lists of axes"),
    ],
)
def test_misuse(dynamic, message):
    with pytest.raises(PerfguardError, match=message):
        compare(Frozen(), load("onnxruntime", Frozen(), dynamic=dynamic), X)
    with pytest.raises(PerfguardError, match="is for a torch module"):
        load("numpy", np.sin, dynamic={0: [0]})


def test_earlier_exports_leave_memory_and_are_not_made_again(monkeypatch):
    monkeypatch.setattr(export_cache, "_WORTH_A_FILE", 0)
    module, exports = Pooling().eval(), []
    for length in (12, 5, 12):
        loaded = load("onnxruntime", module)
        passes(module, loaded, X[:, :length])
        exports.append(weakref.ref(parts_of(loaded).runner._first))
    del loaded
    gc.collect()
    assert [export() is not None for export in exports] == [False, False, True]
    assert len(export_cache.take_export_seconds()) == 2


def test_the_summary_shows_the_time_spent_exporting(run_tests):
    source = """
    import torch
    @pytest.mark.perfguard(backends=["onnxruntime"])
    def test(perfguard):
        module = torch.nn.Tanh()
        perfguard.compare(module, perfguard.backend.load(module), np.ones((2, 2), "f"))
    """
    run_tests(source).stdout.fnmatch_lines(["1 export to ONNX took *"])
