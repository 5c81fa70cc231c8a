"""Why an op of TensorFlow cannot be lowered, and how that is found again from its dependents."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from kcc.compiler import ops
from kcc.compiler.errors import printable
from kcc.compiler.ir.graph import Node, Value, operands_first

RANDOM = (
    "it is random, so no compiled model could give the same numbers. model.export() leaves layers "
    "such as RandomFlip switched on; save as .keras, or trace a call with training=False"
)
OTHER_TABLE = (
    "it uses a table of TensorFlow's, and kcc reads only fixed ones from integers to integers; "
    "save the model as .keras"
)
_KINDS = {
    "XlaCallModule": (
        "it holds a program that JAX compiled, and no TensorFlow ops; save the model as .keras"
    ),
    "CudnnRNN.*": (
        "it runs only on a GPU; save the model as .keras, or export it with CUDA_VISIBLE_DEVICES=-1"
    ),
    ".*(Random|Multinomial|TruncatedNormal|Rng).*": RANDOM,
    ".*(String|Regex|Unicode|Decode|ParseExample).*": (
        "it reads text or bytes, and kcc compiles only what reads numbers; "
        "save a signature that starts after it"
    ),
    "(Lookup|Hash|MutableHash|MutableDenseHash)Table.*": OTHER_TABLE,
    ".*NonMaxSuppression.*": (
        "kcc has no non-maximum suppression; compile the boxes and scores that it reads, and "
        "choose among them in your program"
    ),
    "Where|Unique.*|DynamicPartition": (
        "the size of its result depends on the data, as with `tf.boolean_mask`; "
        "`tf.where` with three arguments would do"
    ),
    "Enter|Exit|NextIteration|LoopCond|TensorArray.*": "it is part of a loop of TensorFlow 1",
    ".*PyFunc.*": "it calls Python, which is not in the file",
    "Placeholder": "it is an input that the signature does not name",
}


def why_not(op: str) -> str:
    reasons = (reason for pattern, reason in _KINDS.items() if re.fullmatch(pattern, op[:100]))
    return next(reasons, f"kcc does not know TensorFlow's op {printable(op)!r}")


def is_unknown(x: Any) -> bool:
    return isinstance(x, Value) and isinstance(x.op, ops.Opaque)


def faults(results: Sequence[Any]) -> list[tuple[Node, ops.Opaque]]:
    """The nodes that keep these results from being known, each with its reason."""
    nodes = operands_first(x.node for x in results if is_unknown(x))
    return [(x, x.op) for x in nodes if isinstance(x.op, ops.Opaque) and x.op.reason]
