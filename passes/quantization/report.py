"""What quantisation cost, for people and as JSON."""

from __future__ import annotations

import re
import shlex
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any

_NAMES_SHOWN = 6
_LAYERS_SHOWN = 5


@dataclass
class OutputError:
    name: str
    sqnr_db: float
    """The ratio of the float output's energy to the error's."""
    largest_error: float
    top1_agreement: float | None = None
    """For the output of a softmax, the share of rows whose first class is unchanged."""


@dataclass
class Report:
    mode: str
    rows: int = 0
    held_back: int = 0
    """The rows that the errors are measured on. If it is 0, they are measured on all."""
    outputs: list[OutputError] = field(default_factory=list)
    costliest_layers: dict[str, float] = field(default_factory=dict)
    """The SQNR of the outputs or their logits if only that layer were quantised, lowest first."""
    in_float: dict[tuple[str, str], str] = field(default_factory=dict)
    """For a layer and one of its ops, why that stays float."""

    def as_json(self) -> dict[str, Any]:
        floats = [{"layer": k[0], "op": k[1], "reason": why} for k, why in self.in_float.items()]
        costs = [{"layer": name, "sqnr_db": db} for name, db in self.costliest_layers.items()]
        return {**asdict(self), "costliest_layers": costs, "in_float": floats}

    def spare_flag(self) -> str:
        """The flag that spares the costliest layers, down to 6 dB less error than the first."""
        worst = min(self.costliest_layers.values())
        names = [name for name, db in self.costliest_layers.items() if db <= worst + 6]
        pattern = "|".join(map(re.escape, names[:_LAYERS_SHOWN]))
        return f"--keep-float {shlex.quote(f'^({pattern})$')}"

    def __str__(self) -> str:
        lines = [f"quantised {'weights and activations' if self.mode == 'int8' else 'weights'}"]
        if self.held_back:
            lines[0] += f"; error on {self.held_back:,} of {self.rows:,} rows, held back:"
        elif self.rows:
            lines[0] += f"; error on the {self.rows} calibration rows, too few to hold any back:"
        for output in self.outputs:
            line = f"  {output.name}: {output.sqnr_db:.1f} dB, at most {output.largest_error:.2g}"
            if output.top1_agreement is not None:
                line += f"; same top class in {output.top1_agreement:.0%}"
            lines.append(line)
        if shown := list(self.costliest_layers.items())[:_LAYERS_SHOWN]:
            lines.append(
                "costliest layers, each quantised alone, before any last softmax or sigmoid:"
            )
            lines += [f"  {name}: {db:.1f} dB" for name, db in shown]
            lines.append(f"  to spare the worst, give {self.spare_flag()}")
        by_reason: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for (layer, op), reason in self.in_float.items():
            by_reason[reason].setdefault(layer, []).append(op)
        lines += ["in float:"] * bool(by_reason)
        for reason, layers in by_reason.items():
            names = [f"{layer} ({', '.join(own)})" for layer, own in layers.items()]
            more = f" and {len(names) - _NAMES_SHOWN} more" if names[_NAMES_SHOWN:] else ""
            lines.append(f"  {', '.join(names[:_NAMES_SHOWN])}{more}: {reason}")
        return "\n".join(lines)
