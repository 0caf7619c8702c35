import numpy as np
import pytest

from benchmarks.speed import scaling
from benchmarks.speed.operations import LAYOUTS, SPACES, operands, operations
from benchmarks.speed.timing import Run


@pytest.mark.parametrize(
    ("layout", "space"), [(name, space) for name in LAYOUTS for space in LAYOUTS[name].spaces]
)
def test_formulas_give_what_the_operations_give(layout, space):
    f, g = operands(LAYOUTS[layout], 240_000, seed=0)
    for name, (call, formula) in operations(SPACES[space], f, g).items():
        np.testing.assert_allclose(call(), formula(), rtol=1e-3, atol=1e-6, err_msg=name)


def test_a_chosen_call_is_timed_at_every_size(tmp_path):
    run = Run(folder=tmp_path, quick=True, pattern="L2 norm")
    (row,) = scaling.rows(run)
    assert row["Call"] == "L2 norm"
    assert set(scaling.sizes(run)) < set(row)
