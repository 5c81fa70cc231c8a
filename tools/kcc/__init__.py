"""A graph compiler for Keras models.

The names in `__all__` are the public interface; every submodule is private. They are imported on
first use, so that `kcc --help` starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kcc import rewrites
    from kcc.api import compile, draw, load, optimize, run, verify
    from kcc.artifact import Artifact
    from kcc.backends.common.emitter import Emitter, InstructionEmitter
    from kcc.backends.common.op_table import OpTable
    from kcc.backends.output import Destination
    from kcc.backends.registry import target
    from kcc.backends.settings import flag
    from kcc.backends.target import PortInfo, Program, Target
    from kcc.compiler import ops
    from kcc.compiler.errors import (
        InputError,
        InternalError,
        KccError,
        UnsupportedError,
        UsageError,
        VerificationError,
    )
    from kcc.compiler.ir.builder import Builder
    from kcc.compiler.ir.graph import Graph, Node, Value
    from kcc.compiler.ir.weights import Weight
    from kcc.compiler.keras.lowering.layer import Layer
    from kcc.compiler.keras.registry import lowers
    from kcc.compiler.keras.source.plugin_layers import builtin_layer
    from kcc.passes.driver import rule
    from kcc.passes.manager import Pass
    from kcc.passes.registry import graph_pass
    from kcc.verification.verifier import Verification

__version__ = "0.1.0"

__all__ = [
    "Artifact",
    "Builder",
    "Destination",
    "Emitter",
    "Graph",
    "InputError",
    "InstructionEmitter",
    "InternalError",
    "KccError",
    "Layer",
    "Node",
    "OpTable",
    "Pass",
    "PortInfo",
    "Program",
    "Target",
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
    "target",
    "verify",
]

_MODULES = {"ops": "kcc.compiler.ops", "rewrites": "kcc.rewrites"}
_HOMES = {
    "kcc.api": ("compile", "draw", "load", "optimize", "run", "verify"),
    "kcc.artifact": ("Artifact",),
    "kcc.backends.output": ("Destination",),
    "kcc.backends.registry": ("target",),
    "kcc.backends.settings": ("flag",),
    "kcc.backends.common.emitter": ("Emitter", "InstructionEmitter"),
    "kcc.backends.common.op_table": ("OpTable",),
    "kcc.backends.target": ("PortInfo", "Program", "Target"),
    "kcc.compiler.errors": tuple(name for name in __all__ if name.endswith("Error")),
    "kcc.compiler.ir.builder": ("Builder",),
    "kcc.compiler.ir.graph": ("Graph", "Node", "Value"),
    "kcc.compiler.ir.weights": ("Weight",),
    "kcc.compiler.keras.lowering.layer": ("Layer",),
    "kcc.compiler.keras.registry": ("lowers",),
    "kcc.compiler.keras.source.plugin_layers": ("builtin_layer",),
    "kcc.passes.manager": ("Pass",),
    "kcc.passes.registry": ("graph_pass",),
    "kcc.passes.driver": ("rule",),
    "kcc.verification.verifier": ("Verification",),
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(_MODULES[name])
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(home), name)
    raise AttributeError(f"module 'kcc' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
