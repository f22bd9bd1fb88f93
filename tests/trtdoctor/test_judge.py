"""Correct engines pass whatever they select, and a wrong row still fails."""

import pickle

import numpy as np
import onnxruntime
import pytest

from imitated_engines import deployed
from tiny_models import save, weights
from trtdoctor._onnx.engines.alone import against_alone
from trtdoctor._records.engine import Alone
from trtdoctor._records.model import Case
from trtdoctor.evidence._engine import TOLERANCES


def judged(path, *changes, blur=0.0, precision="fp32"):
    """The wrong outputs of an engine that sees blurred inputs, after each change to its outputs."""
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    with deployed(path) as deployment:
        model = deployment.model
        case = Case(model.inputs.at(4))
        feeds, random = pickle.loads(model._feeds(case)), np.random.default_rng(1)
        names = [each.name for each in session.get_outputs()]
        exact = session.run(None, feeds)
        blurred = {
            n: a * (1 + blur * random.standard_normal(a.shape, "f")) for n, a in feeds.items()
        }
        outputs = dict(zip(names, session.run(None, blurred), strict=True))
        assert not blur or any(map(np.any, map(np.not_equal, exact, outputs.values()))), "no tie"
        verdicts = (
            model._compare(case, pickle.dumps(change(dict(outputs))), TOLERANCES[precision])
            for change in (lambda same: same, *changes)
        )
        return [
            {o.name: [row.row for row in o.wrong_rows] for o in each if o.wrong or o.unstable}
            for each in verdicts
        ]


def changing(name, change):
    return lambda outputs: outputs | {name: change(outputs[name].copy())}


def row_2_from_row_0(data):
    data[2] = data[0]
    return data


def test_a_detector_may_break_its_ties_either_way_but_not_swap_a_row():
    model = save(
        "(float[batch,4000,16] x) => (float[batch,300,4] boxes, int64[batch,300] picked)",
        "s = MatMul(x, w); p = Sigmoid(s); scores, picked = TopK(p, k); b = MatMul(x, v); "
        "u = Unsqueeze(picked, last); at = Tile(u, four); boxes = GatherElements<axis=1>(b, at)",
        w=weights(16), v=weights(16, 4), k=[300], last=[2], four=[1, 1, 4],
    )  # fmt: skip
    right, swapped, backwards = judged(
        model,
        changing("boxes", row_2_from_row_0),
        changing("picked", lambda data: data[:, ::-1]),
        blur=5e-4,
    )
    assert (right, swapped, backwards) == ({}, {"boxes": [2]}, {"picked": [0, 1, 2, 3]})


def test_a_label_may_be_the_runner_up_only_where_that_is_a_near_tie():
    w = weights(16, 10)
    w[:, 1] = w[:, 0] + 1e-6
    model = save(
        "(float[batch,16] x) => (int64[batch] label)",
        "h = MatMul(x, w); s = Add(h, bias); label = ArgMax<axis=1, keepdims=0>(s)",
        w=w,
        bias=[20.0, 20.0, *[0.0] * 8],
    )
    assert judged(
        model, changing("label", lambda data: 1 - data), changing("label", lambda data: data + 2)
    ) == [{}, {}, {"label": [0, 1, 2, 3]}]


def test_suppression_is_compared_as_a_set():
    model = save(
        "(float[batch,100,4] b, float[batch,3,100] s) => (int64[n,3] picked)",
        "picked = NonMaxSuppression<center_point_box=1>(b, s, most, overlap, least)",
        most=[10], overlap=[0.5], least=[0.25],
    )  # fmt: skip
    verdicts = judged(
        model,
        changing("picked", lambda data: np.random.default_rng(0).permutation(data)),
        changing("picked", lambda data: data[:-1]),
        changing("picked", lambda data: np.concatenate([data[:-1], data[:1]])),
    )
    assert list(map(bool, verdicts)) == [False, False, True, True]


@pytest.mark.parametrize(
    ("offset", "error", "wrong"), [(0, 0.02, 1), (12, 0.02, 0), (3000, 0.3, 1)]
)
def test_the_tolerance_grows_with_what_rounding_explains_up_to_a_limit(offset, error, wrong):
    model = save(
        "(float[batch,64] x) => (float[batch,64] y)",
        "o = Add(x, offset); m = MatMul(o, eye); y = Sub(m, offset)",
        offset=offset * 2.0,
        eye=np.eye(64),
    )
    assert len(judged(model, changing("y", lambda data: data * (1 + error)))[1]) == wrong


@pytest.mark.parametrize(("size", "selects"), [(1, False), (3, True)])
@pytest.mark.parametrize(("rows_done", "wrong"), [(1, [1, 2]), (3, [])])
def test_with_no_reference_each_row_is_held_against_its_sample_alone(
    size, selects, rows_done, wrong
):
    def engine(feeds):
        x, y = feeds["x"], np.zeros_like(feeds["x"])
        y[:rows_done] = x[:rows_done] * 2
        y[:, :, 0] = np.arange(len(x))[:, None] * (not selects)
        return {"y": y}

    feeds, alone = (
        {"x": weights(3, 5, 7)},
        Alone(["y"], {"x": 0}, size, TOLERANCES["fp32"], selects),
    )
    (output,) = against_alone(engine, feeds, engine(feeds), {"y": [0]}, alone)
    assert [row.row for row in output.wrong_rows] == wrong
