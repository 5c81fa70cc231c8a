"""Real configs with a few values changed: whatever is wrong, kcc says so in its own words."""

import copy
from dataclasses import replace
from functools import cache

from hypothesis import given, settings
from hypothesis import strategies as st

from kcc.compiler.errors import InputError, UnsupportedError, UsageError
from kcc.compiler.ir.verifier import GraphVerifier
from kcc.compiler.keras.containers.read import read_model
from kcc.compiler.keras.lower import lower_model
from kcc.compiler.keras.options import LoadOptions
from support.golden import cases

DELETE, BORROW = object(), object()
ODD_VALUES = [
    *(DELETE, BORROW, None, True, False, 0, 1, 2, 3, -1, -7, 2**31 - 1, 10**30, 10**400, 0.5),
    *(float("nan"), float("inf"), "", "same", "channels_first", "Dense", "Sequential", "\n"),
    *([], [0], [1], [None], [-1, -1], [2, 2], [1, 2, 3], [[]], [[1, 2], [3]], ["x", 0, 0]),
    *({}, {"a": 1}, {"class_name": "__tuple__"}, {"class_name": "Dense", "config": {}}),
]


@cache
def stored_model(name):
    (case,) = cases(name)
    return read_model(case.model, case.load_options().get("weights"))


def places(config):
    """Each (container, key) in a config, except within what only training reads."""
    found, pending = [], [config]
    while pending:
        item = pending.pop()
        for key in item if isinstance(item, dict) else range(len(item)):
            found.append((item, key))
            if isinstance(item[key], dict | list) and not str(key).endswith("_initializer"):
                pending.append(item[key])
    return found


def mutate(config, random):
    everywhere = places(config)
    (container, key), value = random.choice(everywhere), random.choice(ODD_VALUES)
    if value is DELETE:
        del container[key]
    elif value is BORROW:
        other, other_key = random.choice(everywhere)
        container[key] = copy.deepcopy(other[other_key])
    else:
        container[key] = copy.deepcopy(value)


@settings(max_examples=max(settings().max_examples, 600))
@given(st.sampled_from([case.name for case in cases()]), st.randoms(use_true_random=True))
def test_only_kccs_own_errors_come_out(name, random):
    stored = stored_model(name)
    config = copy.deepcopy(stored.config)
    for _ in range(random.choice([1, 1, 2, 3])):
        mutate(config, random)
    fresh = random.random() < 0.3
    stored = replace(stored, config=config, weights=None if fresh else stored.weights)
    options = LoadOptions(
        init_weights=0 if fresh else None,
        stateful=random.random() < 0.2,
        trim=random.choice([None, None, None, "d|l"]),
    )
    try:
        graph = lower_model(stored, options)
    except (InputError, UnsupportedError, UsageError) as error:
        assert stored.source in str(error) or stored.weights_source in str(error)
    else:
        assert GraphVerifier(graph).violation() is None
