"""Which golden cases each target takes. `refused.txt` lists the rest, so none is lost unseen.

If a target gains a case, take the target off that case's line.
"""

import pytest

import kcc
from kcc.backends.registry import targets
from support.golden import REFUSED, cases, spread_of_cases


@pytest.mark.parametrize("case", spread_of_cases(5), ids=str)
def test_a_case_is_refused_by_just_the_listed_targets(case):
    graph, refusing = case.load(**case.load_options(fix_sizes=True)), []
    for target in targets():
        try:
            kcc.compile(graph, target)
        except kcc.UnsupportedError:
            refusing.append(target)
    assert sorted(refusing) == REFUSED.get(case.name, [])


def test_the_list_names_only_cases_that_exist():
    assert set(REFUSED) <= {case.name for case in cases()}
