"""A bundle holds what a failure needs besides its arrays: changes, overlaps, links and the random state."""

import numpy as np
import pytest
from helpers import bundle_of, compare_assertion

from pytest_perfguard import load_bundle
from pytest_perfguard.arrays.cases import from_names
from pytest_perfguard.cli import main


def replayed(assertion, folder, capsys):
    path = bundle_of(assertion, folder).path
    assert main(["replay", "--trust", str(path)]) == 1
    text = capsys.readouterr().out
    assert text.count("equals the saved") == 2, text
    return path


def test_changes_are_saved_by_name(tmp_path, capsys):
    path = replayed(
        compare_assertion(lambda x: x.fill(1) or 0, lambda x: x.fill(2) or 0, np.zeros(3)), tmp_path, capsys
    )
    bundle = load_bundle(path)
    assert bundle.args[0].tolist() == [0, 0, 0]
    assert (bundle.reference["output"], bundle.candidate["change of x"].tolist()) == (0, [2, 2, 2])
    assert not (path / "random").exists()


def test_views_still_overlap(tmp_path, capsys):
    def one_by_one(to, source):
        for at in range(len(to)):
            to[at] = source[at]

    line = np.arange(6.0)
    replayed(compare_assertion(np.copyto, one_by_one, line[1:], line[:-1]), tmp_path, capsys)


@pytest.mark.parametrize("group", [[[0, 0], [1, 2**40]], [[0, -64], [1, 0]], [[0, 0], [2, 0]], [[0, 0]] * 2])
def test_an_overlap_that_no_case_could_have_is_refused(group):
    with pytest.raises(ValueError, match="expected an overlap"):
        from_names({"args": (np.ones(3), np.ones(3), "text"), "kwargs": {}, "overlaps": [group]})


def test_a_replay_draws_the_same_numbers(tmp_path, capsys):
    replayed(compare_assertion(lambda: np.random.rand(3), lambda: -np.random.rand(3)), tmp_path, capsys)


@pytest.mark.full_install
@pytest.mark.parametrize("is_bare", [False, True], ids=["a module", "a bare parameter"])
def test_an_optimiser_keeps_its_parameters_and_their_gradients(tmp_path, capsys, is_bare):
    import torch

    def step(times):
        def run(model, optimiser):
            for _ in range(times):
                optimiser.step()
            return torch.rand(2)

        return run

    model = torch.nn.Linear(3, 2, bias=False)
    model(torch.ones(3)).sum().backward()
    args = model.weight if is_bare else model, torch.optim.Adam(model.parameters())
    replayed(compare_assertion(step(1), step(2), *args), tmp_path, capsys)
