"""Every kind of finding can be put into words."""

from pytest_perfguard.comparison.limits import TimedFinding
from pytest_perfguard.diagnosis.layers.findings import Where
from pytest_perfguard.findings import Finding, Remark
from pytest_perfguard.report.rendering import render


def kinds_of(base):
    return {each for kind in base.__subclasses__() for each in (kind, *kinds_of(kind))}


def test_each_finding_is_frozen_and_has_a_rendering(everything_imported):
    kinds = kinds_of(Finding) - {TimedFinding, Where} - kinds_of(Remark)
    assert kinds == set(render.registry) - {object}
    assert all(vars(kind)["__dataclass_params__"].frozen for kind in kinds)
