"""Ways to divide samples into folds."""

import numpy as np

from hsfd.selection import folds


def test_shuffled_folds_are_balanced_and_not_in_order():
    labels = folds.shuffled(103, 10, seed=0)
    assert sorted(np.bincount(labels)) == [10] * 7 + [11] * 3
    assert len(set(np.diff(labels))) > 10


def test_dealt_blocks_stay_whole_and_every_fold_spans_the_record():
    rounds = folds.dealt_blocks(210, 7, seed=0).reshape(3, 10, 7)
    assert (rounds == rounds[..., :1]).all()
    assert (np.sort(rounds[..., 0]) == np.arange(10)).all()
