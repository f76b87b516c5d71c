"""The rank filters' suites check every entrant against one reference."""

import numpy as np
import pytest

from halotile._bench import suite


@pytest.mark.parametrize("name", ["rank_filters", "medians"])
def test_every_entrant_gives_the_expected_rows(name):
    each = suite.load(name)
    for case in (each.cases[0], each.cases[-1], *each.random_cases(2, 0)):
        spec = case.spec._replace(shape=(12, 15, 20)[-len(case.spec.shape) :])
        for entrant in each.entrants:
            forms = list(entrant.prepare(spec, 1))
            assert forms
            for form in forms:
                np.testing.assert_array_equal(form.result(form.run()), each.expected(spec))
