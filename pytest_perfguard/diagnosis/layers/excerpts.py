"""Cut both sides down to the steps that differ, with the real values that went in and came out."""

import io
import zipfile
from collections.abc import Mapping

import numpy as np

from ...arrays.libraries import Array
from ...arrays.tracing import Program, Recipe, Step
from ...log import logger
from .findings import Excerpt
from .search import Confirmed
from .sketches import arranged_like, axis_order, distance
from .traces import Trace

_MOST_BYTES = 24 * 2**20  # GitHub takes attachments of up to 25 MB.
_FAITHFUL = 0.1  # A cut-down model has to give its side's value to within this share of the sides' distance.
_MOST_ASSEMBLED = 500  # Making a model of the steps cannot be interrupted, so a longer stretch keeps only its values.
_ROLES = ("reference", "candidate")
# No text of the user's is pasted into this script.
_SCRIPT = b'''"""Show the difference on its own: python show.py

Each .npz holds a side's inputs at this place, and its output. Where a side has a model here, it runs again.
A .pt file is a pickle, which can run any code.
"""

import os
from pathlib import Path

import numpy as np

here = Path(__file__).resolve().parent


def output_of(role):
    values = dict(np.load(here / f"{role}.npz"))
    saved, level = values.pop("saved output"), str(values.pop("optimisation level", "ORT_DISABLE_ALL"))
    entries = values.pop("session entries", ())
    if (here / f"{role}.onnx").exists():
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        for key, value in entries:
            options.add_session_config_entry(str(key), str(value))
        print(f"{role}: {role}.onnx in onnxruntime {onnxruntime.__version__}, at {level}")
        return onnxruntime.InferenceSession(here / f"{role}.onnx", options).run(None, values)[0]
    if (here / f"{role}.pt").exists():
        import torch

        module = torch.load(here / f"{role}.pt", weights_only=False)
        print(f"{role}: {role}.pt in torch {torch.__version__}", module.code.strip(), sep="\\n")
        return module(*map(torch.from_numpy, values.values())).numpy()
    print(f"{role}: its saved output")
    return saved


reference, candidate = output_of("reference"), output_of("candidate")
if (here / "axes.npy").exists():  # the sides lay their values out differently
    candidate = candidate.squeeze().transpose(np.load(here / "axes.npy"))
if reference.size != candidate.size:
    print(f"the shapes differ: {reference.shape} and {candidate.shape}")
else:
    difference = np.abs(reference.astype(complex) - candidate.reshape(reference.shape))
    print(f"max abs diff {difference.max():.3g}, among values of up to {np.abs(reference.astype(complex)).max():.3g}")
'''


def _npz(values: Mapping[str, Array]) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:  # np.savez refuses some names, such as "file".
        for name, array in values.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), _npy(array))
    return file.getvalue()


def _npy(array: Array) -> bytes:
    file = io.BytesIO()
    storable = array.astype(np.float32) if array.dtype.kind == "V" else array  # numpy's files know no bfloat16.
    np.save(file, storable, allow_pickle=False)
    return file.getvalue()


def _cut(
    trace: Trace, region: list[int], inputs: list[int], last: int
) -> tuple[dict[str, Array], Array, Program | None]:
    inputs = [*inputs, *(number for number in region if trace.values[number].is_given)]
    recipes: dict[int, Recipe] = {}
    to_assemble = set(region) if len(region) <= _MOST_ASSEMBLED else set()

    def keep_recipe(number: int, step: Step) -> None:
        if number in to_assemble and step.recipe:
            recipes[number] = step.recipe()

    values = trace.fetch({*inputs, last}, keep_recipe)
    given, program = {number: values[number] for number in inputs}, None
    if last in recipes and all(each.dtype.kind != "V" for each in values.values()):
        trace.budget.check()
        try:
            program = recipes[last].assemble(recipes, given, last)
        except Exception:
            logger.debug("the steps do not run on their own", exc_info=True)
    return {f"input_{at}": each for at, each in enumerate(given.values())}, values[last], program


def excerpt_of(found: Confirmed) -> Excerpt | None:
    """Keep a side's model only if it gives that side's value again. Return None if even the values are too large."""
    traces, sides = found.agreement.traces, (0, 1)
    if sum(traces[side].size_of(at) for side in sides for at in {*found.inputs(side), found.pair[side]}) > _MOST_BYTES:
        return None
    cuts = [_cut(traces[side], found.region(side), found.inputs(side), found.pair[side]) for side in sides]
    (_, reference, _), (_, candidate, _) = cuts
    arranged, files = arranged_like(candidate, reference), {"show.py": _SCRIPT}
    apart = distance(arranged, reference) if candidate.size == reference.size else 1.0
    if order := axis_order(candidate, reference):
        files["axes.npy"] = _npy(np.array(order))
    room, runnable = (
        _MOST_BYTES - sum(each.nbytes for inputs, output, _ in cuts for each in (*inputs.values(), output)),
        [],
    )
    for role, (inputs, output, program) in zip(_ROLES, cuts, strict=True):
        values = {**inputs, "saved output": output}
        is_faithful = (
            program and program.output.shape == output.shape and distance(program.output, output) <= _FAITHFUL * apart
        )
        if program and is_faithful and (room := room - len(program.data)) >= 0:
            values = {**program.inputs, "saved output": output}
            if program.level:
                values |= {
                    "optimisation level": np.array(program.level),
                    "session entries": np.array(list(program.entries)),
                }
            runnable.append(role + program.suffix)
            files[runnable[-1]] = program.data
        files[f"{role}.npz"] = _npz(values)
    return Excerpt(files, tuple(runnable))
