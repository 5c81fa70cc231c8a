"""A graph compiler for Keras models.

The names in `__all__` are the public interface; every submodule is private. They are imported on
first use, so that `kcc --help` starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kcc import rewrites
    from kcc.api import compile, draw, load, optimize, run, summary, verify
    from kcc.artifact import Artifact
    from kcc.backends.common.emitter import Emitter, Instruction, InstructionEmitter
    from kcc.backends.common.op_table import OpTable, Query
    from kcc.backends.output import Destination
    from kcc.backends.registry import target
    from kcc.backends.settings import Settings, flag
    from kcc.backends.target import PortInfo, Program, Target
    from kcc.compiler import ops
    from kcc.compiler.errors import (
        InputError,
        InternalError,
        KccError,
        TypeRuleError,
        UnsupportedError,
        UsageError,
        VerificationError,
    )
    from kcc.compiler.ir.builder import Builder
    from kcc.compiler.ir.graph import Graph, Node, Port, Value
    from kcc.compiler.ir.op import Op
    from kcc.compiler.ir.types import BATCH, Array, Dim, DType, Sym, TensorType
    from kcc.compiler.ir.weights import Weight
    from kcc.compiler.keras.lowering.layer import Layer
    from kcc.compiler.keras.registry import lowers
    from kcc.compiler.keras.source.plugin_layers import builtin_layer
    from kcc.passes.driver import Rewriter, Rule, rule
    from kcc.passes.manager import Context, Pass, PassRecord
    from kcc.passes.registry import graph_pass
    from kcc.passes.remarks import Remark
    from kcc.verification.verifier import Verification
    from kcc.views.layer_table import LayerSummary

__version__ = "0.2.0"

__all__ = [
    "BATCH",
    "Array",
    "Artifact",
    "Builder",
    "Context",
    "DType",
    "Destination",
    "Dim",
    "Emitter",
    "Graph",
    "InputError",
    "Instruction",
    "InstructionEmitter",
    "InternalError",
    "KccError",
    "Layer",
    "LayerSummary",
    "Node",
    "Op",
    "OpTable",
    "Pass",
    "PassRecord",
    "Port",
    "PortInfo",
    "Program",
    "Query",
    "Remark",
    "Rewriter",
    "Rule",
    "Settings",
    "Sym",
    "Target",
    "TensorType",
    "TypeRuleError",
    "UnsupportedError",
    "UsageError",
    "Value",
    "Verification",
    "VerificationError",
    "Weight",
    "builtin_layer",
    "compile",
    "draw",
    "flag",
    "graph_pass",
    "load",
    "lowers",
    "ops",
    "optimize",
    "rewrites",
    "rule",
    "run",
    "summary",
    "target",
    "verify",
]

_MODULES = {"ops": "kcc.compiler.ops", "rewrites": "kcc.rewrites"}
_HOMES = {
    "kcc.api": ("compile", "draw", "load", "optimize", "run", "summary", "verify"),
    "kcc.artifact": ("Artifact",),
    "kcc.backends.output": ("Destination",),
    "kcc.backends.registry": ("target",),
    "kcc.backends.settings": ("Settings", "flag"),
    "kcc.backends.common.emitter": ("Emitter", "Instruction", "InstructionEmitter"),
    "kcc.backends.common.op_table": ("OpTable", "Query"),
    "kcc.backends.target": ("PortInfo", "Program", "Target"),
    "kcc.compiler.errors": tuple(name for name in __all__ if name.endswith("Error")),
    "kcc.compiler.ir.builder": ("Builder",),
    "kcc.compiler.ir.graph": ("Graph", "Node", "Port", "Value"),
    "kcc.compiler.ir.op": ("Op",),
    "kcc.compiler.ir.types": ("BATCH", "Array", "Dim", "DType", "Sym", "TensorType"),
    "kcc.compiler.ir.weights": ("Weight",),
    "kcc.compiler.keras.lowering.layer": ("Layer",),
    "kcc.compiler.keras.registry": ("lowers",),
    "kcc.compiler.keras.source.plugin_layers": ("builtin_layer",),
    "kcc.passes.manager": ("Context", "Pass", "PassRecord"),
    "kcc.passes.registry": ("graph_pass",),
    "kcc.passes.driver": ("Rewriter", "Rule", "rule"),
    "kcc.passes.remarks": ("Remark",),
    "kcc.verification.verifier": ("Verification",),
    "kcc.views.layer_table": ("LayerSummary",),
}


def _public(name: str) -> Any:
    if name in _MODULES:
        return import_module(_MODULES[name])
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(home), name)
    raise AttributeError(f"module 'kcc' has no attribute {name!r}")


if not TYPE_CHECKING:  # a type checker would take any misspelt name for one of its results
    __getattr__ = _public


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
