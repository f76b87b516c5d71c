"""The rank filters' suites check every entrant against one reference."""

import numpy as np
import pytest

from halotile._bench import plots, suite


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


def test_whole_tasks_are_drawn_with_no_roofline():
    results = {"patched": {"seconds": 1}, "plain": {"seconds": 9}}
    row = {"name": "task", "tags": [], "flops": 0, "bytes": 0, "results": results}
    machine = {"version": "", "cpu": "", "target": "", "threads": 1}
    suites = [{"suite": "pipelines", "cases": [row]}]
    assert len(plots.figure({"machine": machine, "limits": None, "suites": suites}).axes) == 1
