"""A function of Keras or TensorFlow. What it computes is the Lambda table's business."""

from __future__ import annotations

from typing import Any

from kcc.compiler import ops
from kcc.compiler.ir.types import TensorType
from kcc.compiler.keras.functions import table
from kcc.compiler.keras.source.script.unknown import Unknown, find_unknown
from kcc.compiler.keras.source.standins.session import current, refuse
from kcc.compiler.keras.source.standins.tensor import Tensor, call_function, first_symbolic, plain
from kcc.compiler.keras.source.standins.variables import drawn

_DRAWS = ("normal", "uniform")


class Function:
    def __init__(self, path: str) -> None:
        self._path = path
        self.__name__ = path.rpartition(".")[2]

    def __repr__(self) -> str:
        return self._path

    def __deepcopy__(self, memo: object) -> Function:
        return self

    @property
    def activation_name(self) -> str:
        """Its name in a config, if it is one of `keras.activations`."""
        module, _, name = table.canonical(self._path)[0].rpartition(".")
        return name if module == "activations" else ""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if symbolic := first_symbolic((args, kwargs)):
            if self.__name__ == "int_shape":
                return tuple(int(n) if isinstance(n, int) else n for n in symbolic[0].shape)
            return symbolic[0].record_call(self, args, kwargs)
        table.load()
        shape, trace = args[0] if args else kwargs.get("shape"), current().calling
        is_draw = self.__name__.endswith(_DRAWS) and shape is not None
        if is_draw and trace and current().is_trial:  # so that --trim can cut it off later
            noise = Tensor(trace.b.add(ops.Input(TensorType(()))))
            return call_function("tf.zeros", shape) + noise
        if table.canonical(self._path)[0] in table.FUNCTIONS or trace:
            return call_function(self._path, *args, **kwargs)
        is_draw = is_draw and find_unknown(plain(shape)) is None
        return drawn(shape) if is_draw else Unknown(self._path)


def function_name(identifier: Any) -> tuple[list[str], bool | None]:
    """The names under which a config's function may be known, and whether it is Keras's own.

    Only Keras 3's own format says which.
    """
    if not isinstance(identifier, dict):
        return [str(identifier)], None
    names = [identifier.get("config"), identifier.get("registered_name")]
    module = str(identifier.get("module")).partition(".")[0]
    return [n for n in names if isinstance(n, str) and n != "function"], module == "keras"


def get_activation(identifier: Any) -> Any:
    """`keras.activations.get`."""
    if not isinstance(identifier, str | dict | None):
        return identifier
    names, is_keras = function_name(identifier or "linear")
    if not names:
        refuse("an activation is a layer's config; make the layer from it in from_config()")
    table.load()
    session = current()
    is_known = f"activations.{names[0]}" in table.FUNCTIONS
    own = session.custom_objects.get(names[0])
    if own is None and (is_keras is False or not is_known):
        own = session.find(*names)
    if own is None and is_keras is False:
        refuse(f"no source defines the activation {names[0]!r}")
    return Function(f"keras.activations.{names[0]}") if own is None else own
