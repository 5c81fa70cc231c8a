"""Grows a random recipe, a step at a time, keeping the steps that Keras accepts."""

from __future__ import annotations

import math
from random import Random

from building import VOCABULARY, Network, Recipe
from columns import KINDS, random_columns, rescaling
from proposals import flip, propose, sizes, spec

MAX_ELEMENTS = 1500


def random_recipe(seed: int) -> Recipe:
    random = Random(seed)
    rank = random.choice([1, 2, 2, 2, 2, 3, 3, 3, 4])
    shape = [*sizes(random, rank - 1, 7 if rank < 4 else 5, low=3), random.randint(1, 4)]
    inputs, first_steps = [], []
    for index in range(random.choice([1, 1, 1, 2])):
        entry = {"id": f"x{index}", "shape": shape, "sizes": shape}
        opening = {"id": f"open{index}", "reads": [entry["id"]]}
        if rank == 2 and flip(random, 0.3):
            entry |= {"shape": shape[:1], "sizes": shape[:1], "dtype": "int32", "padded": True}
            embedding = {
                "input_dim": VOCABULARY,
                "output_dim": shape[1],
                "mask_zero": flip(random, 0.7),
            }
            first_steps.append(opening | spec("Embedding", **embedding))
        elif rank == 2 and flip(random, 0.4):
            entry["padded"] = True
            first_steps.append(opening | spec("Masking"))
        elif flip(random, 0.8):
            entry["columns"] = random_columns(random, shape[-1])
            source = entry["id"]
            for place, layer in enumerate(_preprocessing(random, entry["columns"])):
                first_steps.append(layer | {"id": f"open{index}_{place}", "reads": [source]})
                source = first_steps[-1]["id"]
        inputs.append(entry)
    recipe = _grow(random, inputs, first_steps, random.randint(1, 7), depth=0)
    if rank > 1 and flip(random, 0.15):  # the same steps, with the spatial sizes left dynamic
        for entry in inputs:
            entry["shape"] = [None] * (rank - 1) + entry["shape"][rank - 1 :]
    return recipe


def _preprocessing(random: Random, columns: list[str]) -> list[Recipe]:
    """The layers that bring raw columns near zero, and often a Dense for them to fold into."""
    normalization = spec("Normalization") | {"adapted": True}
    batchnorm = spec("BatchNormalization") | {"adapted": True}
    dense = spec("Dense", units=len(columns))
    choices = [[normalization]] * 4 + [[batchnorm], [spec("Rescaling", **rescaling(columns))]] * 2
    choices += [[dense, batchnorm], [spec("Rescaling", scale=1 / 255), normalization]]
    if all(KINDS[name].centre >= 0 for name in columns):
        choices.append([spec("log1p"), normalization])
    return random.choice(choices) + [dense] * flip(random, 0.3)


def _grow(
    random: Random, inputs: list[Recipe], steps: list[Recipe], count: int, depth: int
) -> Recipe:
    network = Network(inputs, "trial")
    live = [entry["id"] for entry in inputs]
    for step in steps:
        live[live.index(step["reads"][0])] = network.apply(step)[0]
    wanted = len(steps) + count
    for attempt in range(count * 8):
        step = {**_random_step(random, network, live, steps, depth), "id": f"s{attempt}"}
        try:
            names = network.apply(step)
            shapes = [tuple(network.tensors[name].shape[1:]) for name in names]
            if not all(0 < len(s) <= 4 and 0 < math.prod(s) <= MAX_ELEMENTS for s in shapes):
                continue
        except Exception:  # Keras has many ways to say that a layer does not fit
            continue
        steps.append(step)
        live += reversed(names)
        if len(steps) == wanted:
            break
    read = {name for step in steps for name in (*step["reads"], *step.get("states", ()))}
    outputs = [name for name in live if name not in read or flip(random, 0.05)]
    is_chain = len(inputs) == len(outputs) == 1 and all(
        len(step["reads"]) == 1 and not {"again", "states", "function"} & set(step)
        for step in steps
    )
    kind = {"sequential": is_chain and flip(random), "frozen": depth > 0 and flip(random, 0.2)}
    return {"inputs": inputs, "steps": steps, "outputs": outputs, **kind}


def _random_step(
    random: Random, network: Network, live: list[str], steps: list[Recipe], depth: int
) -> Recipe:
    def shape_of(name: str) -> tuple[int, ...]:
        return tuple(network.tensors[name].shape[1:])

    source = live[-1] if flip(random, 0.75) else random.choice(live)
    shape = shape_of(source)
    # The layers that open a model take only the data that was drawn for them.
    single = [s for s in steps if len(s["reads"]) == 1 and not s["id"].startswith("open")]
    reusable = [s["id"] for s in single if shape_of(s["reads"][0]) == shape]
    if reusable and flip(random, 0.1):
        return {"again": random.choice(reusable), "reads": [source]}
    if depth < 2 and flip(random, 0.06):
        inner = _grow(
            random, [{"id": "x", "shape": list(shape)}], [], random.randint(1, 3), depth + 1
        )
        return {"nested": inner, "reads": [source]}
    step = propose(random, shape)
    peers = [name for name in live if shape_of(name) == shape or flip(random, 0.1)]
    step["reads"] = [source, *(random.choice(peers) for _ in range(step.pop("operands", 1) - 1))]
    states = [name for name in live if shape_of(name) == (step.get("config", {}).get("units"),)]
    if step["layer"] in ("LSTM", "GRU", "SimpleRNN") and states and flip(random, 0.7):
        step["states"] = [random.choice(states) for _ in range(1 + (step["layer"] == "LSTM"))]
    return step
