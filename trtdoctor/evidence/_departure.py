"""Chooses the run of an engine that is to be explained, and the search that can explain it."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from trtdoctor._locate.mismatch import MOST_BUILDS, Mismatch, MismatchSearch
from trtdoctor._locate.rows import locate_by_rows
from trtdoctor._records.errors import NotApplicable
from trtdoctor._records.model import Departure
from trtdoctor._records.result import Run

from ._builds import unless_it_breaks

if TYPE_CHECKING:
    from ._engine import Engine


def _is_clearly_wrong(run: Run) -> bool:
    wrong = (output for output in run.outputs if output.wrong)
    return any(o.wrong_shape or any(row.excess > 2 for row in o.rows) for o in wrong)


def find_departure(engine: Engine) -> Departure:
    model = engine.reference
    runs = [run for run in engine.runs if any(output.wrong for output in run.outputs)]
    if not runs:
        raise NotApplicable("every output is right")
    run = next(filter(_is_clearly_wrong, runs), runs[0])
    index, bench = run.profile or 0, model._builds.bench(MOST_BUILDS)
    case, whole = engine._case(index, run.inputs, run.corner), model._builds.request
    request = whole._replace(
        profiles=[engine.interface.profiles[index]],
        values=[whole.values[0] | engine._values(index)],
    )
    wrong = tuple(each.name for each in run.outputs if each.wrong and not each.against_alone)
    if not wrong and (alone := engine._alone(index, run.batch)):
        alone = alone._replace(outputs=[each.name for each in run.outputs if each.wrong])
        feeds, foreign = model._feeds(case), model.survey.foreign
        return locate_by_rows(bench, request, feeds, alone, model.nodes, foreign)
    mismatch = Mismatch(
        request,
        engine.backend.release,
        model.given_profiles,
        model.summary.types,
        case,
        engine.tolerance,
        wrong,
        plan_was_given=engine.path is not None,
    )
    ask = functools.partial(model._ask, doing="tracing the engine's error")
    return unless_it_breaks(lambda: MismatchSearch(mismatch, bench, ask).run(), wrong)
