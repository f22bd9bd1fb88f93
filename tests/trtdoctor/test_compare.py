"""The rule by which an engine's row passes."""

import numpy as np
import pytest

from tiny_models import weights
from trtdoctor._onnx.engines.compare import compare_output, typical_size
from trtdoctor.evidence._engine import TOLERANCES


def wrong_rows(actual, expected, precision="fp32"):
    output = compare_output(
        "y", actual, expected, len(expected), 0, TOLERANCES[precision], typical_size(expected)
    )
    return [row.row for row in output.wrong_rows]


def test_rounding_to_fp16_passes():
    assert not wrong_rows(weights(4, 500).astype(np.float16), weights(4, 500), "fp16")


@pytest.mark.parametrize(
    "damage",
    [lambda row: row * 1.05, lambda row: np.where(row == row.max(), np.nan, row), np.zeros_like],
)
def test_one_wrong_row_is_named(damage):
    actual = weights(4, 500)
    actual[2] = damage(actual[2])
    assert wrong_rows(actual, weights(4, 500), "fp16") == [2]


def test_one_wrong_element_in_a_large_row_fails():
    actual = weights(2, 100_000)
    actual[1, 7] += 1
    assert wrong_rows(actual, weights(2, 100_000)) == [1]


def test_a_single_label_must_be_exact_and_a_mask_may_flip_a_few():
    assert wrong_rows(np.array([[1], [2]]), np.array([[1], [3]])) == [1]
    mask = np.zeros((1, 1000), np.int64)
    assert not wrong_rows(np.arange(1000)[None] < 5, mask)
    assert wrong_rows(np.arange(1000)[None] < 50, mask) == [0]
