"""One extrapolator for each way of cutting a loop. Nothing above them knows a loop's kind."""

from pytest_pascal.extrapolation.extrapolators.base import Extrapolator
from pytest_pascal.extrapolation.extrapolators.found import Found
from pytest_pascal.extrapolation.extrapolators.paramount import Paramount
from pytest_pascal.extrapolation.extrapolators.sample import Sample
from pytest_pascal.extrapolation.extrapolators.step import Step
from pytest_pascal.model import Loop, LoopKind

__all__ = ["Extrapolator", "method_of"]

METHODS: dict[LoopKind, type[Extrapolator]] = {
    LoopKind.SAMPLE: Sample,
    LoopKind.STEP: Step,
    LoopKind.FOUND: Found,
    LoopKind.PARAMOUNT: Paramount,
}


def method_of(loop: Loop) -> type[Extrapolator]:
    return METHODS[loop.kind]
