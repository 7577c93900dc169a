"""Findings about the place at which two models part."""

from ...backends.runners import StageName
from ...diagnosis.compiled import InCompiler
from ...diagnosis.layers.findings import (
    Between,
    BuildsUp,
    ErrorByLayer,
    Excerpt,
    InPipeline,
    InRuntimes,
    InStage,
    Located,
    RowsMix,
    SearchEnded,
    Spot,
    Where,
)
from ...results import labelled
from ...wording import count
from ..rendering import Rendering, render


def _lines_of(spot: Spot) -> str | None:
    first, last = spot.first.source, spot.place.source
    if first and last and first != last and first.rpartition(":")[0] == last.rpartition(":")[0]:
        return f"{first} to {last.rpartition(':')[2]}"
    return last


def _nodes_text(spot: Spot) -> str:
    first, last = spot.first, spot.place
    if first.node == last.node:
        is_telling = last.operation.lower() in str(last.node).lower()
        return f"ONNX node {last.node}" + ("" if is_telling else f" ({last.operation})")
    return f"ONNX nodes {first.node} to {last.node}"


def spot_text(spot: Spot) -> str:
    place, source = spot.place, _lines_of(spot)
    if place.module:
        return f"{place.module} ({', '.join(filter(None, [place.kind, source]))})"
    if place.node:
        return _nodes_text(spot)
    operation = (
        place.operation if spot.first.operation == place.operation else f"{spot.first.operation} to {place.operation}"
    )
    details = [place.kind, source, spot.visit and f"call {spot.visit} on that line"]
    return f"{operation} ({', '.join(map(str, filter(None, details)))})" if any(details) else operation


def _both_text(spot: Spot, in_candidate: Spot | None) -> str:
    text = spot_text(spot)
    if spot.place.module and spot.place.node:
        text += f", {_nodes_text(spot)}"
    if in_candidate and in_candidate.place.node and not spot.place.node:
        return f"{text}, {_nodes_text(in_candidate)}"
    if in_candidate is None or spot_text(in_candidate) == text:
        return text
    return f"{text}; in the candidate, {_candidate_text(in_candidate)}"


def _candidate_text(spot: Spot) -> str:
    return _nodes_text(spot) if spot.place.node else spot_text(spot)


def _where(finding: Where, *texts: str) -> Rendering:
    lines = [labelled("" if index else "where", text) for index, text in enumerate(texts)]
    return Rendering(lines, figures={"layer": finding.layer})


@render.register
def _in_pipeline(finding: InPipeline) -> Rendering:
    text = f"{finding.name} ({finding.kind})"
    if finding.shown == "nowhere":
        return _where(finding, f"{text} is the first step whose result the ONNX model does not compute")
    if finding.agreeing:
        text += (
            f"; the {count(finding.agreeing, 'step')} before it agree"
            if finding.agreeing > 1
            else "; the step before it agrees"
        )
    rounding = "it differs only by float32's rounding; if that tips a few rows over a threshold, give min_close_share"
    return _where(finding, text, *[rounding] * (finding.shown == "rounding"))


@render.register
def _located(finding: Located) -> Rendering:
    text = _both_text(finding.spot, finding.in_candidate)
    if finding.in_candidate is None:
        text += ", a step that the candidate lacks"
    if finding.agreeing > 1:
        text += f"; the {finding.agreeing:,} values before it agree"
    else:
        text += "; the value before it agrees" if finding.agreeing else "; it is the first step"
    return _where(finding, text)


@render.register
def _between(finding: Between) -> Rendering:
    after = spot_text(finding.after) if finding.after else "the inputs"
    until = spot_text(finding.until) if finding.until else "the output"
    other = _candidate_text(finding.in_candidate) if finding.in_candidate else None
    if finding.fused_from:
        return _where(
            finding, f"from {spot_text(finding.fused_from)} to {until}", f"the candidate does all that in {other}"
        )
    if finding.is_extra:
        return _where(
            finding, f"between {after} and {until}", f"there the candidate has {other}, and the reference nothing"
        )
    detail = f"the last value that agrees and the first that does not{f'; in the candidate, {other}' if other else ''}"
    return _where(finding, f"between {after} and {until}", detail)


@render.register
def _builds_up(finding: BuildsUp) -> Rendering:
    places = [
        f"  {error:.1e} {f'from {spot_text(start)} to' if start else 'in'} {spot_text(spot)}"
        for spot, error, start in finding.largest
    ]
    if finding.follows_a_place:
        first = f"it is not the only one: error also arises in {count(finding.adding, 'more place')}, by relative size:"
        return Rendering([labelled("", text) for text in (first, *places)])
    return _where(
        finding,
        f"no single step: error builds up over {count(finding.adding, 'place')}. These add most, by relative size:",
        *places,
    )


@render.register
def _rows_mix(finding: RowsMix) -> Rendering:
    return _where(finding, f"rows begin to depend on each other in {_both_text(finding.spot, None)}")


def _stage_text(role: str, stage: StageName | None, earlier: tuple[StageName, ...]) -> str:
    if stage is None and earlier[-1].kind == "code":
        return (
            f"compiling or fusing: the {role} agrees when it runs one operation at a time, "
            "with torch.compile, jax.jit and TorchScript's optimiser off"
        )
    if stage is None:
        return f"the {role}'s runtime: its ONNX graph agrees when it runs one node at a time"
    if stage.kind == "optimiser":
        lower = earlier[-1].level or "ORT_DISABLE_ALL"
        return f"onnxruntime's optimiser, from {stage.level} on: at {lower} the {role} agrees"
    return {
        "module": f"the {role}'s own module: it differs before any export",
        "export": f"the export: the {role}'s module agrees, and its ONNX graph differs even without optimisation"
        if earlier
        else f"the conversion: the {role}'s ONNX graph differs even without optimisation",
        "graph": "the ONNX graph as it is written: it differs even without optimisation",
    }[stage.kind]


@render.register
def _in_stage(finding: InStage) -> Rendering:
    return Rendering([labelled("stage", _stage_text(finding.side.role, finding.stage, finding.earlier))])


@render.register
def _in_compiler(finding: InCompiler) -> Rendering:
    role = finding.side.role
    texts: dict[str | None, str] = {
        "dynamo": f"dynamo, which traces the Python code: the {role} agrees uncompiled, and not with backend='eager'",
        "AOTAutograd": f"AOTAutograd: the {role} agrees with backend='eager', and not with backend='aot_eager'",
        "backend": f"inductor, or the backend that you chose: the {role} agrees with backend='aot_eager'",
        None: f"torch.compile: the {role} agrees uncompiled; raise diagnosis_budget to learn which part of it differs",
    }
    return Rendering([labelled("stage", texts[finding.stage])])


@render.register
def _in_runtimes(finding: InRuntimes) -> Rendering:
    return Rendering([labelled("stage", "the runtimes: both run the same ONNX model, and compute it differently")])


@render.register
def _search_ended(finding: SearchEnded) -> Rendering:
    side = finding.side
    if finding.limit == "opaque":
        assert side
        text = (
            f"no layer can be named: the {side.role} runs no torch or jax code. Pass an ONNX model or session itself, "
            "or a pipeline's own method"
        )
        return Rendering([labelled("search", text)])
    last = f", up to {spot_text(Spot(finding.last, finding.last))}" if finding.last else ""
    reached = (
        f"after {count(finding.values, 'value')} of the {side.role}{last}" if side else "after both sides were followed"
    )
    text = {
        "time": f"out of time {reached}. It had {finding.budget:.2g} s: raise diagnosis_budget, or use a smaller input",
        "memory": f"out of memory {reached}. Use a smaller input",
        "steps": f"stopped {reached}, which is the most that it follows. Compare a part of the model",
    }[finding.limit]
    return Rendering([labelled("search", text)])


@render.register
def _error_by_layer(finding: ErrorByLayer) -> Rendering:
    return Rendering()


@render.register
def _excerpt(finding: Excerpt) -> Rendering:
    models = f"{' and '.join(finding.runnable)}, " if finding.runnable else ""
    return Rendering(
        [labelled("cut down", f"the bundle's where/ holds {models}the inputs at that place, and both outputs")]
    )
