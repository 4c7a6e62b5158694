"""Responses that are held as a list give what the persons x items array gives."""

from dataclasses import replace

import numpy as np

import bayesdif as bd
from bayesdif.data.intake import read_responses
from bayesdif.data.options import DataOptions


def test_answers_and_blocks_are_the_array():
    dense = read_responses(bd.datasets.bfi(), DataOptions(items=("N*",), group="gender"))
    person, item = np.nonzero(~np.isnan(dense.values))
    np.testing.assert_array_equal(dense.answers, (person, item, dense.values[person, item]))
    sparse = replace(dense, stored=dense.answers)
    for persons in (np.array([70, 11, 11, 2]), dense.group == 1, slice(5, 900), slice(0)):
        np.testing.assert_array_equal(sparse.block(persons), dense.values[persons])
