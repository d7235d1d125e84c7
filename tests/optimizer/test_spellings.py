"""Updates that look like a known one, at the inputs that tell them apart."""

import numpy as np
import pytest

from tests.optimizer.support import SIZES, applied, check_every_way, checked
from tests.support.drafts import recurrence


def simple(update, width=4):
    return recurrence(lambda d, h, x: [update(d, h, x)] * 2, inputs=[("B", width)])


def with_gaps(filler):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((80, 1, 4))
    x[rng.random(x.shape) < 0.3] = filler
    return {"T": 80, "B": 1, "x0": x}


RESETS = {
    "forward fill": lambda d, h, x: d.Where(d.IsNaN(x), h, x),
    "last positive": lambda d, h, x: d.Where(d.Greater(x, 0.0), x, h),
    "decay": lambda d, h, x: d.Add(d.Where(d.Greater(x, 0.0), d.Mul(h, 0.9), 0.0), x),
    "sum": lambda d, h, x: d.Where(d.Greater(x, 0.0), d.Add(h, x), x),
}


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("name", RESETS)
def test_a_reset_clears_a_state_that_is_not_finite(name, poison):
    size = {**with_gaps(poison), "s0": np.full((1, 4), poison)}
    checked(simple(RESETS[name]), [size])


@pytest.mark.parametrize(("decay", "rule"), [(1.0, "native"), (0.9, "blocks")])
def test_skipping_missing_values_is_still_linear(decay, rule):
    model = simple(lambda d, h, x: d.Where(d.IsNaN(x), h, d.Add(d.Mul(h, decay), x)))
    assert rule in applied(checked(model, [with_gaps(np.nan)])[1])


@pytest.mark.parametrize(
    ("equation", "shape", "is_product"),
    [
        ("bi,ij->bj", (4, 4), True),
        ("bi, ji -> bj", (4, 4), True),
        ("...i,ij->...j", (4, 4), True),
        ("ji,bi->bj", (4, 4), True),
        ("bi,ii->bi", (4, 4), False),
        ("bi,ij->bi", (4, 4), False),
        ("bi,kj->bj", (4, 4), False),
        ("bi,ij->bj", (1, 4), False),
        ("bi,i->bi", (4,), False),
    ],
)
def test_a_cell_may_multiply_by_einsum(equation, shape, is_product):
    def update(d, h, x):
        pair = (h, d.weight(*shape))[:: -1 if equation.startswith("j") else 1]
        return d.Tanh(d.Add(d.MatMul(x, d.weight(3, 4)), d.Einsum(*pair, equation=equation)))

    rules = check_every_way(simple(update, 3), [*SIZES[:2], {"T": 2, "B": 4}])
    assert ("native" in rules) == is_product
