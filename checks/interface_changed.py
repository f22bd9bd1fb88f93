"""A model's or an engine's inputs or outputs changed in a way that breaks the baseline's callers.

With `--baseline`, the earlier result is a contract. A static export in place of a dynamic one is a
sound model, and so is one with a renamed input, but the code that ran the old one now fails.

These are errors: an axis that stopped being dynamic, a tensor that was removed or renamed, a new
input, another type, rank or size, and profiles that no longer admit a shape that they did. Tensors
in another order are a warning, as only callers that bind by index break. A widening passes: a new
output, an axis that became dynamic, a larger profile.

Outputs are compared by the shapes that they really had, where both runs saw them. Profiles that
trtdoctor guessed are not compared. If the change is meant, update the callers and record a new
baseline.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from trtdoctor import Check, Finding, Location, Skip

from ._wording import listed

if TYPE_CHECKING:
    from trtdoctor.evidence import Interface, Revision, Subject, Tensor

check = Check("interface-changed", __doc__)

_IF_MEANT = "If this is meant, update the callers and record a new baseline."
# For each axis of each input, its smallest and largest size.
_Box = list[tuple[int, int]]
_MOST_BOXES = 10_000


def _spelled(tensor: Tensor) -> str:
    shape = "of unknown rank" if tensor.shape is None else f"({', '.join(map(str, tensor.shape))})"
    return f'"{tensor.name}" {tensor.dtype} {shape}'


def _change(
    revision: Revision,
    tensor: str | None,
    message: str,
    before: str,
    after: str,
    fix: str,
    *,
    breaks: bool = True,
) -> Finding:
    return check.finding(
        message,
        fix=f"{fix}. {_IF_MEANT}",
        locations=[Location("cause", revision.after.file, tensor=tensor)],
        proof=[f"before: {before}", f"after: {after}"],
        severity="error" if breaks else "warning",
    )


def _declared_change(old: Tensor, new: Tensor) -> tuple[str, str] | None:
    """What happened to the shape, and how to undo it."""
    if old.shape is None or new.shape is None:
        return None
    if len(old.shape) != len(new.shape):
        return (
            f"has {len(new.shape)} axes, and had {len(old.shape)}",
            "Export it with the old shape",
        )
    changed = [
        (axis, was, now)
        for axis, (was, now) in enumerate(zip(old.shape, new.shape, strict=True))
        if isinstance(now, int) and was != now
    ]
    if frozen := [
        f"axis {axis} is fixed at {now}" for axis, was, now in changed if isinstance(was, str)
    ]:
        return (
            f"is no longer dynamic: {listed(frozen)}",
            "Export it with `dynamic_axes` or `dynamic_shapes`, as before",
        )
    if changed:
        sizes = listed(f"axis {axis} is {now} and was {was}" for axis, was, now in changed)
        return f"has another size: {sizes}", "Export it with the old shape"
    return None


def _seen_shapes(revision: Revision, name: str) -> tuple[str, object, object] | None:
    """An output's shape then and now, in the first run that had the same inputs both times.

    That is the smallest batch. Larger ones are static-output-batch's, whose cure changes them.
    """

    def by_inputs(subject: Subject) -> dict[tuple[object, ...], tuple[str, object]]:
        return {
            tuple(sorted(run.inputs.values())): (run.label, output.shape)
            for run in subject.reference_runs
            for output in run.outputs
            if output.name == name and output.shape is not None
        }

    then, now = map(by_inputs, revision)
    common = (
        inputs for inputs in then if inputs in now and name not in revision.after.sized_by_data
    )
    return next(((*then[inputs], now[inputs][1]) for inputs in common), None)


def _froze_a_length(revision: Revision, old: Tensor, new: Tensor) -> bool:
    """Whether an output froze an axis that it shared with an input. Runs vary only the batch."""
    then, now = revision.before.interface, revision.after.interface
    assert then and now
    shapes = {tensor.name: tensor.shape or () for tensor in now.inputs}
    lengths = {
        was
        for tensor in then.inputs
        for axis, (was, size) in enumerate(
            zip(tensor.shape or (), shapes.get(tensor.name, ()), strict=False)
        )
        if isinstance(was, str)
        and isinstance(size, str)
        and was != "?"
        and axis != tensor.batch_axis
    }
    return any(
        was in lengths and isinstance(size, int)
        for was, size in zip(old.shape or (), new.shape or (), strict=False)
    )


def _kept_tensor(revision: Revision, side: str, old: Tensor, new: Tensor) -> Iterator[Finding]:
    subject, both = f'{side} "{new.name}"', (_spelled(old), _spelled(new))
    if old.dtype != new.dtype:
        fix = f"Keep it {old.dtype}, with a Cast inside the model"
        yield _change(
            revision, new.name, f"{subject} is {new.dtype}, and was {old.dtype}", *both, fix
        )
    seen = _seen_shapes(revision, new.name) if side == "output" else None
    if seen and seen[1] != seen[2]:
        label, was, now = seen
        shapes = (f"{was} at {label}", f"{now} at {label}")
        yield _change(
            revision,
            new.name,
            f"{subject} has another shape",
            *shapes,
            "Export it with the old shape",
        )
    elif (not seen or _froze_a_length(revision, old, new)) and (
        changed := _declared_change(old, new)
    ):
        yield _change(revision, new.name, f"{subject} {changed[0]}", *both, changed[1])


def _side(
    revision: Revision, side: str, then: Sequence[Tensor], now: Sequence[Tensor]
) -> Iterator[Finding]:
    old, new = ({tensor.name: tensor for tensor in each} for each in (then, now))
    gone, added = [t for t in then if t.name not in new], [t for t in now if t.name not in old]
    if len(gone) == len(added):
        for was, renamed in zip(gone, added, strict=True):
            message = f'{side} "{was.name}" is now called "{renamed.name}"'
            fix = f"Give the exporter the old name in `{side}_names`"
            yield _change(revision, was.name, message, _spelled(was), _spelled(renamed), fix)
    else:
        names = [f"{side}s {listed(each) or 'none'}" for each in (old, new)]
        for tensor in gone:
            message = f'{side} "{tensor.name}" was removed'
            yield _change(revision, tensor.name, message, names[0], names[1], "Export it again")
        for tensor in added if side == "input" else ():
            message = f"{_spelled(tensor)} is a new input, which callers do not supply"
            yield _change(
                revision,
                tensor.name,
                message,
                names[0],
                names[1],
                "Make it a constant of the model",
            )
    kept = [name for name in old if name in new]
    for name in kept:
        yield from _kept_tensor(revision, side, old[name], new[name])
    if kept != [name for name in new if name in old]:
        message = f"the {side}s are in another order, which moves their binding indices"
        yield _change(
            revision,
            None,
            message,
            ", ".join(old),
            ", ".join(new),
            "Restore the order",
            breaks=False,
        )


def _outside(box: _Box, other: _Box) -> Iterator[_Box]:
    """The parts of `box` that `other` does not cover."""
    if any(
        low > top or high < bottom for (low, high), (bottom, top) in zip(box, other, strict=True)
    ):
        yield box
        return
    box = list(box)
    for axis, (bottom, top) in enumerate(other):
        low, high = box[axis]
        parts = [(low, bottom - 1), (top + 1, high)]
        yield from ([*box[:axis], part, *box[axis + 1 :]] for part in parts if part[0] <= part[1])
        box[axis] = (max(low, bottom), min(high, top))


def _ranges(interface: Interface, name: str) -> str:
    return ", ".join(f"{each[name].min} to {each[name].max}" for each in interface.profiles)


def _narrowed(revision: Revision, then: Interface, now: Interface) -> Iterator[Finding]:
    profiles = (*then.profiles, *now.profiles)
    # Axes that share a name move together, so only the first of them counts.
    axes: dict[object, tuple[str, int]] = {}
    for old in then.dynamic_inputs:
        new = next((each for each in now.inputs if each.name == old.name), None)
        if new and not _declared_change(old, new) and all(old.name in each for each in profiles):
            for axis, size in enumerate(old.shape or ()):
                if isinstance(size, str):
                    axes.setdefault((old.name, axis) if size == "?" else size, (old.name, axis))
    boxes = [
        [(p[name].min[axis], p[name].max[axis]) for name, axis in axes.values()] for p in profiles
    ]
    lost = boxes[: len(then.profiles)]
    for box in boxes[len(then.profiles) :]:
        lost = [part for each in lost for part in _outside(each, box)]
        if len(lost) > _MOST_BOXES:
            raise Skip("there are too many profiles to compare")
    if lost and axes and now.profiles:
        sizes = dict(zip(axes.values(), lost[0], strict=True))
        spans = {
            key: [box[index] for box in boxes[len(then.profiles) :]]
            for index, key in enumerate(sizes)
        }
        name, axis = min(
            sizes, key=lambda key: sum(low <= sizes[key][1] <= high for low, high in spans[key])
        )
        low, high = sizes[name, axis]
        span = str(low) if low == high else f"{low} to {high}"
        message = f'the profiles no longer admit {span} on axis {axis} of input "{name}"'
        yield _change(
            revision,
            name,
            message,
            _ranges(then, name),
            _ranges(now, name),
            "Widen a profile again",
        )


def _is_the_engines(subject: Subject) -> bool:
    return any(stage.stage == "build" and not stage.needed for stage in subject.stages)


@check.on_revision
def against_the_baseline(revision: Revision) -> Iterator[Finding]:
    then, now = revision.before.interface, revision.after.interface
    if then is None or now is None:
        raise Skip(f"its tensors are not known {'in the baseline' if now else 'in this run'}")
    if _is_the_engines(revision.before) != _is_the_engines(revision.after):
        raise Skip("one run saw the engine's tensors, and the other the model's")
    yield from _side(revision, "input", then.inputs, now.inputs)
    yield from _side(revision, "output", then.outputs, now.outputs)
    if not (revision.before.profiles_guessed or revision.after.profiles_guessed):
        yield from _narrowed(revision, then, now)
