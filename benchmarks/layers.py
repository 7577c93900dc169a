"""How often a planted bug is placed in its own module."""

import contextlib
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from common import print_table
from huggingface_hub import hf_hub_download
from layer_cases import JAX_BUGS, TRANSFORMER, Family, exported, families, jax_port, mixer, without_names
from transformers import AutoModel, AutoTokenizer

from pytest_perfguard import PerfguardFailure, compare, get_backend

GRADES = ("exact", "a module around it", "no module", "wrong")


class Case(NamedTuple):
    group: str
    bug: str
    module: str
    sides: tuple[Any, Any]
    inputs: dict[str, Any]


def cases() -> Iterator[Case]:
    load = get_backend("onnxruntime").load
    for family in families():
        clean = load(without_names(exported(family.model, family.inputs)))
        for bug in family.bugs:
            changed = family.with_bug(bug)
            proto = exported(changed, family.inputs)
            ways = {
                "bug in the ONNX file": (family.model, load(proto)),
                "the same, without names": (family.model, load(without_names(proto))),
                "bug in torch, file without names": (changed, clean),
                "two torch modules": (family.model, changed),
            }
            for way, sides in ways.items():
                yield Case(f"{family.name}: {way}", bug.name, bug.module.replace("*", "0"), sides, family.inputs)
    model, x = mixer()
    compare(model, jax_port(model, None), x)
    for bug, module in JAX_BUGS.items():
        yield Case("port to jax, channels last", bug, module, (model, jax_port(model, bug)), {"x": x})


def failure_of(sides: tuple[Any, Any], inputs: dict[str, Any], **options: Any) -> tuple[PerfguardFailure, float]:
    start = time.perf_counter()
    try:
        compare(*sides, kwargs=inputs, **options)
    except PerfguardFailure as failure:
        return failure, time.perf_counter() - start
    raise SystemExit("a planted bug went unnoticed")


def grade(layer: str | None, module: str) -> str:
    if layer is None:
        return "no module"
    return "exact" if layer == module else "a module around it" if module.startswith(f"{layer}.") else "wrong"


def planted() -> None:
    grades, seconds = defaultdict[str, Counter[str]](Counter), defaultdict[str, list[float]](list)
    for case in cases():
        failure, took = failure_of(case.sides, case.inputs)
        found = grade(failure.result.layer, case.module)
        for group in (case.group, "all"):
            grades[group][found] += 1
            seconds[group].append(took)
        if found != "exact":
            lines = str(failure).splitlines()
            where = next((line.strip() for line in lines if line.startswith("  where")), "")
            print(f"{case.group}, {case.bug}: {found}; {where}", file=sys.stderr, flush=True)
    rows = [
        [group, *(grades[group][each] for each in GRADES), f"{statistics.median(seconds[group]):.1f} s"]
        for group in sorted(grades, key=lambda group: group == "all")
    ]
    print_table("Planted bugs", ["Sides", *map(str.capitalize, GRADES), "Whole failing check, median"], rows)


def published() -> None:
    """all-MiniLM-L6-v2 in torch, with a bug, against the ONNX file that Xenova publishes."""
    name = "sentence-transformers/all-MiniLM-L6-v2"
    texts = ["The cat sat on the mat.", "Prices rose again in March.", "Hi", "How do I export a model to ONNX?"]
    tokens = dict(AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt"))
    family = Family("MiniLM", AutoModel.from_pretrained(name).eval(), tokens, TRANSFORMER[:-1])  # it has no pooler
    backend, rows = get_backend("onnxruntime"), []
    onnx = backend.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    for bug in family.bugs:
        sides = get_backend("torch").load(family.with_bug(bug), outputs=["last_hidden_state"]), onnx
        (_, without), (failure, took) = (failure_of(sides, tokens, diagnosis_budget=each) for each in (0, 20))
        found = grade(failure.result.layer, bug.module.replace("*", "0"))
        rows.append([bug.name, found, f"{took:.1f} s", f"{without:.1f} s"])
    print_table("MiniLM", ["Bug", "Place", "Whole failing check", "With diagnosis_budget=0"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        published()
        planted()
