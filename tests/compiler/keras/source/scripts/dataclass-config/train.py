from __future__ import annotations

import logging
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import keras
from keras import layers

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Config:
    steps: int = 6
    channels: int = 3
    dilations: list[int] = field(default_factory=lambda: [1, 2])
    out: Path = Path("runs")


Causal = partial(layers.Conv1D, kernel_size=2, padding="causal")


def build(cfg: Config) -> keras.Model:
    x = inputs = keras.Input((cfg.steps, cfg.channels))
    skips = []
    for i, rate in enumerate(cfg.dilations):
        gate = Causal(3, dilation_rate=rate, activation="sigmoid", name=f"gate_{i}")(x)
        h = Causal(3, dilation_rate=rate, activation="tanh", name=f"filter_{i}")(x) * gate
        skips.append(h)
        x = x + h
    model = keras.Model(inputs, layers.Dense(2)(layers.Add()(skips)[:, -1, :]))
    log.info("built %s with %d parameters", model.name, model.count_params())
    cfg.out.mkdir(exist_ok=True)
    (cfg.out / "model.json").write_text(model.to_json())
    return model
