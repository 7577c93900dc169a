"""Every walk through the user's objects has an end, whatever they refer to."""

import os
import threading

import numpy as np
import pytest
from helpers import bundle_of, command, compare, compare_assertion, passes

from pytest_perfguard import PerfguardError, diff
from pytest_perfguard.arrays.fingerprints import fingerprint


class Link:
    def __init__(self, *others):
        self.others, self.lock = others, threading.Lock()


def doubled(make, levels=40):
    value = np.ones(1)
    for _ in range(levels):
        value = make(value, value)
    return value


@pytest.mark.full_install
def test_an_export_of_a_module_whose_global_holds_torch(tmp_path):
    (tmp_path / "check.py").write_text(
        """
import torch
from pytest_perfguard import compare, get_backend

class Operations:
    def __init__(self):
        self.torch, self.scale = torch, 2.0

OPERATIONS = Operations()

class Net(torch.nn.Module):
    def forward(self, x):
        return OPERATIONS.torch.relu(x) * OPERATIONS.scale

net = Net().eval()
for OPERATIONS.scale in (2.0, 3.0):
    compare(net, get_backend("onnxruntime").load(net), torch.rand(3, 4))
"""
    )
    done = command("check.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def test_a_fingerprint_sees_a_change_in_objects_that_all_refer_to_each_other():
    links = [Link(np, os) for _ in range(30)]
    for link in links:
        link.all = links
    before = fingerprint(links[0])
    assert fingerprint(links[0]) == before
    links[-1].others = ()
    assert fingerprint(links[0]) != before


def test_an_argument_with_no_end_of_objects():
    class Endless:
        __reduce__ = None
        __dict__ = property(lambda self: {"left": Endless(), "right": Endless()})

    assert len(fingerprint(Endless())) < 10_000
    passes(lambda value: 1, lambda value: 1, doubled(Link))


@pytest.mark.parametrize("make", [lambda *both: both, lambda *both: list(both), Link], ids=["tuple", "list", "object"])
def test_an_output_that_unfolds_to_a_trillion_parts_is_refused(make):
    value = doubled(make, 40 if make is not Link else 30)
    with pytest.raises(PerfguardError, match="more than 100,000,000 parts"):
        diff(value, value)
    with pytest.raises(PerfguardError, match="more than 100,000,000 parts"):
        compare(lambda: value, lambda: value)


def test_such_an_output_is_left_out_of_a_bundle(tmp_path):
    value = doubled(Link, 30)
    written = bundle_of(compare_assertion(lambda: value, lambda: value, check=lambda *_: False), tmp_path)
    assert "more than 100,000,000 parts" in written.manifest["not_captured"][-1]["why"]
