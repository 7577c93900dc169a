"""The original and its answers as plain values. The keys are part of the format, and have to stay."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple, get_args

import numpy as np

from ...arrays.changes import Change, Place
from ...arrays.gradients import Differentiated
from ...arrays.libraries import expect
from ...arrays.runs import Run
from ...equivalence.excuses import NoTruth, Obstacle
from ...errors import PerfguardError
from ...running.differentiating import Parameter
from ...running.recorded import Answer, Movement, Original
from ..generators import generator_from
from ..manifest import Tree
from ..refusals import array_with, exactly


class Entry(NamedTuple):
    """One case of a recording."""

    inputs: Mapping[Place, Any]
    answer: Answer


def _no_such_field(name: str) -> AttributeError:
    return AttributeError(
        f"{name!r} is no field of the recorded output, and a recording keeps no methods or properties. Have the "
        "function in recorded() return adapt(original, after=...), and read it there."
    )


class _Items(dict[Any, Any]):
    """It stands for a mapping whose items go by attribute and by position too, as a transformers output's do."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise _no_such_field(name)
        return self[name]

    def __missing__(self, key: object) -> Any:
        if not (isinstance(key, int) and all(isinstance(name, str) for name in self)):
            raise KeyError(key)
        return list(self.values())[key]


class _Fields(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        raise _no_such_field(name)


def stand_in_for(tree: Tree) -> Any:
    """No class is looked up, since its library need not be here."""
    if tree["type"] == "object":
        raise PerfguardError(
            f"the original returns a {tree['class']}, which a recording cannot hold. Have the function in recorded() "
            "return adapt(original, after=...), and turn that into arrays or plain values there."
        )
    return {"dict": _Items(), "SimpleNamespace": _Fields()}.get(tree["type"])


def original_as_plain(original: Original) -> dict[str, object]:
    return {
        "arguments": list(original.argument_names),
        "parameters": [[name, *parameter] for name, parameter in original.parameters.items()],
        "grad": original.has_gradients,
        "truth given": original.is_truth_given,
    }


def original_from(stored: Mapping[str, Any]) -> Original:
    parameters = {
        exactly(str, name): Parameter(exactly(tuple, shape), array_with(1, values), exactly(bool, is_trained))
        for name, shape, values, is_trained in exactly(list, stored["parameters"])
    }
    names = [exactly(str, name) for name in exactly(list, stored["arguments"])]
    return Original(names, parameters, exactly(bool, stored["grad"]), exactly(bool, stored["truth given"]))


def _run_as_plain(run: Run | None) -> dict[str, object] | None:
    if run is None:
        return None
    output, gradients = run.output if isinstance(run.output, Differentiated) else (run.output, None)
    lists = {
        "changes": [[*place, *change] for place, change in run.changes.items()],
        "changed": list(run.changed),
        "stand-ins": list(run.stand_ins),
        "unwatched": list(run.unwatched),
        "buffers": sorted(run.buffers),
        "array kinds": sorted(run.array_kinds),
    }
    return {"output": output, "gradients": gradients, **{key: items for key, items in lists.items() if items}}


def _run_from(stored: Mapping[str, Any]) -> Run:
    def items(key: str) -> list[Any]:
        return exactly(list, stored.get(key, []))

    output, gradients = stored["output"], stored["gradients"]
    return Run(
        output if gradients is None else Differentiated(output, exactly(dict, gradients)),
        changes={(argument, path): Change(*change) for argument, path, *change in items("changes")},
        changed=tuple(items("changed")),
        stand_ins=tuple(items("stand-ins")),
        unwatched=tuple(items("unwatched")),
        buffers=frozenset(items("buffers")),
        array_kinds=frozenset(items("array kinds")),
    )


def _states_as_plain(states: Mapping[str, Any]) -> dict[str, Any]:
    """Python's 625 integers take less room as an array."""
    if "python" not in states:
        return dict(states)
    version, words, spare = states["python"]
    return {**states, "python": (version, np.array(words, np.uint32), spare)}


def _states_from(stored: object) -> dict[str, Any]:
    states: dict[str, Any] = exactly(dict, stored)
    if "numpy" in states:
        generator_from("RandomState", states["numpy"])  # numpy itself would read at any position that it is given.
    if "python" in states:
        version, words, spare = states["python"]
        generator_from("Random", state := (version, tuple(array_with(1, words).tolist()), spare))
        return {**states, "python": state}
    return states


def entry_as_plain(entry: Entry) -> dict[str, object]:
    answer = entry.answer
    return {
        "inputs": [[*place, value] for place, value in entry.inputs.items()],
        "run": _run_as_plain(answer.run),
        "random": list(map(_states_as_plain, answer.drawn)),
        "upstream shapes": list(answer.upstream_shapes),
        "again": _run_as_plain(answer.again),
        "truth": _run_as_plain(answer.truth if isinstance(answer.truth, Run) else None),
        "no truth": list(answer.truth) if isinstance(answer.truth, NoTruth) else None,
        "moved truth": _run_as_plain(answer.moved_truth),
        "weights": answer.weights,
        "movements": list(map(list, answer.movements)),
    }


def entry_from(stored: Mapping[str, Any]) -> Entry:
    again, truth, moved = (_run_from(stored[key]) if stored[key] else None for key in ("again", "truth", "moved truth"))
    no_truth = NoTruth(*stored["no truth"]) if stored["no truth"] else None
    expect(no_truth is None or no_truth.obstacle in get_args(Obstacle), "a known reason for having no truth")
    before, after = map(_states_from, stored["random"])
    answer = Answer(
        _run_from(stored["run"]),
        (before, after),
        [exactly(tuple, shape) for shape in exactly(list, stored["upstream shapes"])],
        again,
        truth or no_truth,
        moved,
        exactly(int, stored["weights"]),
        [
            Movement(exactly(str, name), array_with(1, values), exactly(np.ndarray, distances))
            for name, values, distances in exactly(list, stored["movements"])
        ],
    )
    return Entry({(argument, path): value for argument, path, value in exactly(list, stored["inputs"])}, answer)
