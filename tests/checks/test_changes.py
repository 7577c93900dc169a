"""What a call changes is judged like what it returns."""

import copy
import re
import threading
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import batch_vs_loop, compare, load, normal, passes
from torch import nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from pytest_perfguard import PerfguardError
from pytest_perfguard.arrays.copies import copy_inputs
from pytest_perfguard.results import outputs_of

X = normal(200)
BATCH, LABELS = torch.from_numpy(normal(16, 6)), torch.arange(16) % 3


def differing(*args, by=compare, **options):
    outcome = by(*args, diagnosis_budget=0, **options)
    assert outcome.kind == "mismatch", outcome.message
    return [output.path for output in outputs_of(outcome.diff) if not output.ok]


def advised_waiver(*args):
    message = compare(*args, diagnosis_budget=0).message
    return eval(re.search(r"per_output=(\{.*\})", message)[1])


def net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 3))


def descend(rate, returns=lambda w: None):
    def step(w, gradient):
        w -= np.float32(rate) * gradient
        return returns(w)

    return step


class TestArrays:
    @pytest.mark.parametrize("returns", [lambda w: None, lambda w: w, len], ids=["nothing", "it", "something else"])
    def test_an_update_within_the_tolerance_of_the_values_is_judged_by_its_size(self, returns):
        w, gradient = 2 + np.abs(X), normal(200, seed=1)
        passes(descend(2e-5, returns), descend(2e-5, returns), w, gradient)
        assert differing(descend(2e-5, returns), descend(2.2e-5, returns), w, gradient) == ["change of w"]
        assert differing(descend(2e-5, returns), descend(0, returns), w, gradient) == ["change of w"]

    def test_two_ulp_of_the_value_are_allowed(self):
        def up(steps):
            def step(w):
                w += np.float32(1e-5) + steps * np.spacing(w)

            return step

        w = 1 + np.abs(X) % 0.9
        passes(up(0), up(2), w, rtol=1e-4)
        assert differing(up(0), up(3), w, rtol=1e-4) == differing(up(0), up(1), w, rtol=0, atol=0) == ["change of w"]

    @pytest.mark.parametrize("old", [1e30, np.nan, -np.inf, 50.0])
    @pytest.mark.parametrize("share", [1.0, 0.05], ids=["all of it", "a few elements"])
    def test_what_was_there_before_hides_no_error(self, old, share):
        def fill(factor):
            def kernel(x, out):
                part = slice(int(share * len(x)))
                out[part] = x[part] * np.float32(factor)

            return kernel

        out = np.where(np.arange(200) < share * 200, old, X).astype(np.float32)
        passes(fill(1), fill(1), X, out)
        assert differing(fill(1), fill(1.002), X, out) == ["change of out"]

    def test_a_candidate_that_destroys_its_input_is_told_how_to_say_so(self):
        args = torch.relu, torch.relu_, BATCH
        assert "it changes argument 1, which the reference leaves alone" in compare(*args).message
        passes(*args, per_output=advised_waiver(*args))

    @pytest.mark.parametrize("options", [{"grad": True}, {"check": np.allclose}, {"post": np.abs}], ids=list)
    def test_no_other_option_hides_that(self, options):
        assert differing(lambda x: x.relu(), lambda x: x.relu_(), BATCH, **options) == ["change of x"]

    def test_a_returned_argument_is_judged_once(self):
        passes(lambda x: np.abs(x, out=x), np.abs, X)
        passes(np.sort, np.ndarray.sort, X)
        assert differing(lambda x: np.abs(x, out=x).copy(), np.abs, X) == ["change of x"]

    def test_it_keeps_its_name_and_position_as_an_output(self):
        for key in ("output", 0, "change of w"):
            passes(descend(0.1), descend(0.101), X, normal(200, seed=1), per_output={key: {"atol": 0.01}})

    def test_the_users_own_code_gets_the_values_afterwards(self):
        seen = []
        passes(np.ndarray.sort, np.ndarray.sort, X, check=lambda *both: seen.extend(both))
        assert np.array_equal(seen, [np.sort(X)] * 2)

    def test_scratch_space_beside_a_result_in_place(self):
        def with_scratch(x, scratch):
            scratch[:] = x * 2
            x[:] = scratch

        args = lambda x, scratch: x.__imul__(2) is None or None, with_scratch, X, np.zeros_like(X)
        assert differing(*args) == ["change of scratch"]
        passes(*args, per_output=advised_waiver(*args))

    def test_no_waiver_is_advised_that_would_leave_nothing_to_compare(self):
        outcome = compare(descend(0.1), descend(0.2), X, X / 2, diagnosis_budget=0)
        assert "change of w" in outcome.message and "per_output" not in outcome.message

    def test_an_update_of_a_few_ulp_does_not_make_the_reference_unstable(self):
        outcome = compare(descend(5e-7), descend(0), 2 + np.abs(X), 4 + np.abs(X), diagnosis_budget=0)
        assert outcome.kind == "mismatch" and "against float64" in outcome.message

    def test_a_waiver_may_be_idle_but_not_misspelt(self):
        passes(
            lambda values: values + 1, lambda values: 1 + values, X, per_output={"change of values": {"check": False}}
        )
        with pytest.raises(PerfguardError, match="Did you mean 'change of values'"):
            compare(lambda values: values, np.copy, X, per_output={"change of value": {"check": False}})

    def test_a_cosine_is_that_of_the_changes(self):
        assert differing(descend(1e-3), descend(-1e-3), X, normal(200, seed=1), min_cosine=0.99) == ["change of w"]

    @pytest.mark.parametrize(
        ("value", "change", "name"),
        [
            ({"w": X, "t": 3}, lambda s: s.update(t=4), "change of s.t"),
            ({"w": X}, lambda s: s.update(w=s["w"] + 1), "change of s.w"),
            ({"w": X}, lambda s: s.update(m=X), "change of s.m"),
            ({"w": X}, lambda s: s.pop("w"), "change of s.w"),
            ([3.0, 1.0, 2.0], lambda s: s.sort(), "change of s"),
            ([X], lambda s: s.append(X), "change of s[1]"),
            (SimpleNamespace(w=X), lambda s: s.w.fill(0), "change of s.w"),
            (
                type("Particles", (), {"__init__": lambda o: setattr(o, "at", X)})(),
                lambda s: s.at.fill(0),
                "change of s.at",
            ),
            (pd.DataFrame({"a": X}), lambda s: s.insert(1, "b", 1), "change of s.b"),
        ],
    )
    def test_containers_objects_and_tables(self, value, change, name):
        def changing(s):
            change(s)
            return 1

        passes(changing, changing, value)
        assert differing(changing, lambda s: 1, value) == differing(lambda s: 1, changing, value) == [name]

    def test_what_an_object_caches_in_private_is_no_change(self):
        class Table:
            def __init__(self):
                self.values = X

        passes(
            lambda table: table.values * 2, lambda table: vars(table).setdefault("_twice", table.values * 2), Table()
        )

    def test_an_argument_that_cannot_be_copied_must_not_change(self):
        class Guarded:
            def __init__(self):
                self.lock, self.w = threading.Lock(), X.copy()

        passes(lambda held: held.w + 1, lambda held: 1 + held.w, Guarded())
        with pytest.raises(PerfguardError, match="a Guarded among the arguments cannot be copied"):
            compare(lambda held: held.w.fill(0) or 1, lambda held: 1, Guarded())

    def test_across_backends(self):
        passes(descend(0.1, len), load("torch", descend(0.1, len)), X, X / 2)
        assert differing(descend(0.1, len), load("torch", descend(0.2, len)), X, X / 2) == ["change of w"]

    def test_a_loop_and_its_batch(self):
        rows = normal(5, 8)
        assert not batch_vs_loop(lambda x: np.abs(x, out=x), rows).failed
        assert not batch_vs_loop(lambda x: np.abs(x, out=x).sum(-1), rows).failed
        assert differing(lambda x: np.abs(x, out=x), rows, loop=np.abs, by=batch_vs_loop) == ["change of x"]

    def test_a_change_that_only_a_varied_input_shows(self):
        def clipping(x):
            x[x < 0] = 0
            return x.max()

        assert "change of x" in differing(lambda x: np.maximum(x, 0).max(), clipping, np.abs(X), vary=["signs"])

    def test_a_change_that_is_wrong_only_after_timing(self):
        calls = []

        def tiring(w, gradient):
            calls.append(1)
            return descend(0.1 if len(calls) < 3 else 0.2, len)(w, gradient)

        assert differing(descend(0.1, len), tiring, X, X / 2, measure=True, budget=0.05) == ["change of w"]


class TestOverlaps:
    @pytest.mark.parametrize("library", [np, torch], ids=["numpy", "torch"])
    def test_views_overlap_in_the_copy_as_they_did(self, library):
        whole = library.arange(12.0)
        ahead, behind, apart = copy_inputs((whole[2:], whole[:-2:2], whole + 0))
        behind[1] = -1
        assert (ahead[0], apart[2], whole[2]) == (-1, 2, 2)
        assert behind[2:].tolist() == [4, 6, 8]

    def test_a_loop_that_reads_what_it_has_written(self):
        def shifted(to, source):
            for at in range(len(to)):
                to[at] = source[at]

        line = np.arange(8.0)
        passes(np.copyto, shifted, line[1:].copy(), line[:-1])
        assert differing(lambda to, source: np.copyto(to, source), shifted, line[1:], line[:-1])[0] == "change of to"
        assert line.tolist() == list(range(8))


def train(model, optimiser, x, y, scale=1.0):
    optimiser.zero_grad()
    loss = F.cross_entropy(model(x), y)
    (scale * loss).backward()
    optimiser.step()
    return loss.detach()


class TestTraining:
    @pytest.fixture
    def args(self):
        model = net()
        optimiser = torch.optim.Adam(model.parameters(), lr=5e-6)
        torch.optim.lr_scheduler.StepLR(optimiser, 10)
        train(model, optimiser, BATCH, LABELS)
        return model, optimiser, BATCH, LABELS

    def test_a_step_is_named_as_the_user_knows_it_and_their_objects_stay(self, args):
        before = copy.deepcopy((args[0].state_dict(), args[1].state_dict()["state"]))
        passes(train, train, *args)
        names = differing(train, lambda *each: train(*each, scale=2.0), *args)
        assert {"change of model.0.weight", "change of optimiser.state[2.bias].exp_avg"} <= set(names)
        torch.testing.assert_close((args[0].state_dict(), args[1].state_dict()["state"]), before, rtol=0, atol=0)

    @pytest.mark.parametrize("returns", [lambda model: None, lambda model: model, lambda model: (model, 1)])
    def test_a_step_that_returns_nothing_or_the_model(self, args, returns):
        def step(scale):
            return lambda model, *rest: (train(model, *rest, scale=scale), returns(model))[1]

        passes(step(1.0), step(1.0), *args)
        assert "change of model.0.weight" in differing(step(1.0), step(2.0), *args)

    def test_a_gradient_of_none_equals_zeros_and_stale_ones_can_be_waived(self, args):
        def clearing(to_none):
            return lambda model, optimiser, *rest: (train(model, optimiser, *rest), optimiser.zero_grad(to_none))[0]

        passes(clearing(True), clearing(False), *args)
        assert advised_waiver(train, clearing(True), *args) == {"change of *.grad": {"check": False}}
        passes(train, clearing(True), *args, per_output={"change of *.grad": {"check": False}})

    @pytest.mark.parametrize("has_weight", [True, False], ids=["with its parameter", "alone"])
    def test_an_optimiser_gets_the_gradients_that_are_there(self, has_weight):
        def step(times):
            return lambda optimiser, *_: [optimiser.step() for _ in range(times)].pop()

        weight = nn.Parameter(torch.from_numpy(X.copy()))
        weight.grad = torch.ones(200)
        args = torch.optim.SGD([weight], lr=1e-3), *[weight] * has_weight
        passes(step(1), step(1), *args)
        assert differing(step(1), step(2), *args) == [
            "change of " + ("argument 2" if has_weight else "optimiser.params[0]")
        ]

    def test_vary_leaves_a_parameter_with_its_optimiser(self):
        def step(slope):
            def run(weight, optimiser, x):
                F.leaky_relu(x, slope).mul(weight).sum().backward()
                optimiser.step()

            return run

        weight = nn.Parameter(torch.from_numpy(X.copy()))
        args = weight, torch.optim.SGD([weight], lr=0.1), torch.from_numpy(np.abs(X))
        assert differing(step(0.1), step(0.2), *args, vary=["signs"]) == ["change of weight"]

    def test_an_optimiser_with_attributes_of_its_own(self):
        def step(model, optimiser):
            optimiser.step(lambda: (optimiser.zero_grad(), loss := model(BATCH).square().mean(), loss.backward())[1])

        model = net()
        passes(step, step, model, torch.optim.LBFGS(model.parameters(), max_iter=2))

    def test_a_model_inside_an_object(self, args):
        class Trainer:
            def __init__(self):
                self.model, self.optimiser = args[:2]

        def step(scale):
            return lambda trainer: train(trainer.model, trainer.optimiser, BATCH, LABELS, scale)

        assert "change of trainer.model.0.weight" in differing(step(1.0), step(2.0), Trainer())

    def test_an_optimiser_that_misses_the_copy_is_an_error(self):
        model = net()
        optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
        for step, argument in (
            (lambda own: train(own, optimiser, BATCH, LABELS), model),
            (lambda own: train(model, own, BATCH, LABELS), optimiser),
        ):
            model.zero_grad()
            with pytest.raises(PerfguardError, match="pass both the model and its optimiser"):
                compare(step, step, argument)

    @pytest.mark.parametrize("earlier_steps", [0, 3])
    def test_adam_blows_up_the_rounding_of_a_key_bias(self, earlier_steps):
        class Attention(nn.Module):
            def __init__(self):
                super().__init__()
                self.table, self.q, self.k, self.v = nn.Embedding(9, 16), *(nn.Linear(16, 16) for _ in range(3))

            def forward(self, ids):
                x = self.table(ids)[:, None]
                return F.scaled_dot_product_attention(self.q(x), self.k(x), self.v(x)).flatten(0, 2)

        def step(kernel, rate=1e-3):
            def run(model, optimiser, ids):
                optimiser.param_groups[0]["lr"] = rate
                with sdpa_kernel(kernel):
                    return train(model, optimiser, ids, ids.flatten(), scale=100.0)

            return run

        torch.manual_seed(0)
        model = Attention()
        args = model, torch.optim.Adam(model.parameters()), torch.randint(9, (4, 10))
        for _ in range(earlier_steps):
            step(SDPBackend.MATH)(*args)
        assert passes(step(SDPBackend.MATH), step(SDPBackend.FLASH_ATTENTION), *args).excused
        assert "change of model.q.bias" in differing(step(SDPBackend.MATH), step(SDPBackend.MATH, 1.01e-3), *args)


class TestBuffers:
    def test_two_modules_are_judged_by_their_changes_and_left_as_they_were(self):
        used, fresh = nn.BatchNorm1d(6), nn.BatchNorm1d(6)
        used.num_batches_tracked += 7
        passes(used, fresh, BATCH)
        passes(torch.compile(used, backend="eager"), fresh, BATCH)
        assert differing(used, nn.BatchNorm1d(6, momentum=0.2), BATCH) == [
            "change of running_mean",
            "change of running_var",
        ]
        assert (used.num_batches_tracked, fresh.running_mean.any()) == (7, False)

    def test_a_buffer_that_only_one_side_has_is_its_own(self):
        passes(nn.BatchNorm1d(6), nn.BatchNorm1d(6, track_running_stats=False), BATCH)

    def test_they_are_read_after_the_forward_pass(self):
        class Recomputed(nn.Sequential):
            def forward(self, x):
                return checkpoint(super().forward, x, use_reentrant=False)

        plain = nn.Sequential(nn.BatchNorm1d(6), nn.Tanh())
        passes(plain, Recomputed(nn.BatchNorm1d(6), nn.Tanh()), BATCH, grad=True)
        assert differing(plain, Recomputed(nn.BatchNorm1d(6, momentum=0.2), nn.Tanh()), BATCH, grad=True)

    def test_parameters_are_compared_if_the_module_is_an_argument(self):
        table, ids = nn.Embedding(5, 8, max_norm=1.0), torch.arange(3)

        def leaving_the_table(model, ids):
            return F.embedding(ids, model.weight.clone(), max_norm=1.0)

        assert differing(lambda model, ids: model(ids), leaving_the_table, table, ids) == ["change of model.weight"]
