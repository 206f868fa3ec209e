"""What is planned and measured: immutable data, from which everything reported is derived.

It is also what a record stores. Records outlive the code, so add fields with defaults, and never change or
reuse a stored name, which `field(name=...)` gives where it differs.
"""

from pytest_pascal.model.breakdown import Hotspot, Loss, Messages, TimeBreakdown, Timeline
from pytest_pascal.model.cell import Cell, largest
from pytest_pascal.model.loops import Loop, LoopKind, Truncation
from pytest_pascal.model.output import Output
from pytest_pascal.model.plan import Hardware, Plan
from pytest_pascal.model.regions import LOOP, MARKED, PROGRAM, SETUP, Region, keys_for, region_ids
from pytest_pascal.model.replay import Replay
from pytest_pascal.model.runs import (
    FIRST_EXTRA_ROUND,
    FIRST_LATE_ROUND,
    Abandoned,
    AnyRun,
    CalibrationRun,
    Commit,
    ControlRun,
    FullRun,
    Need,
    ProfileRun,
    ReplayRun,
    Run,
    RunKind,
    RunSpec,
    SurveyRun,
    TimedRun,
)
from pytest_pascal.model.survey import Cut, MainLoop, Point, PointKind, Segment
from pytest_pascal.model.sweep import RECORD_FORMAT, RECORD_VERSION, Record, Results, State, Sweep
from pytest_pascal.model.verdict import SEVERITY, Outcome, Verdict, worst

__all__ = [
    "FIRST_EXTRA_ROUND",
    "FIRST_LATE_ROUND",
    "LOOP",
    "MARKED",
    "PROGRAM",
    "RECORD_FORMAT",
    "RECORD_VERSION",
    "SETUP",
    "SEVERITY",
    "Abandoned",
    "AnyRun",
    "CalibrationRun",
    "Cell",
    "Commit",
    "ControlRun",
    "Cut",
    "FullRun",
    "Hardware",
    "Hotspot",
    "Loop",
    "LoopKind",
    "Loss",
    "MainLoop",
    "Messages",
    "Need",
    "Outcome",
    "Output",
    "Plan",
    "Point",
    "PointKind",
    "ProfileRun",
    "Record",
    "Region",
    "Replay",
    "ReplayRun",
    "Results",
    "Run",
    "RunKind",
    "RunSpec",
    "Segment",
    "State",
    "SurveyRun",
    "Sweep",
    "TimeBreakdown",
    "TimedRun",
    "Timeline",
    "Truncation",
    "Verdict",
    "keys_for",
    "largest",
    "region_ids",
    "worst",
]
