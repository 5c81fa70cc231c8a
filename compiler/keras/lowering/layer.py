"""What a lowering sees of a Keras layer."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, Protocol, TypeVar, overload

from kcc.compiler import limits
from kcc.compiler.errors import UnsupportedError, printable
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Dim, Shape, static
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.lowering.parser import Parser
from kcc.compiler.keras.lowering.ports import StatePorts
from kcc.compiler.keras.model import (
    ConfigError,
    LayerSpec,
    Names,
    brief,
    expect_kind,
    snake_case,
)
from kcc.compiler.keras.weights.variables import new_variable

T = TypeVar("T")

_BOOKKEEPING = {
    *("name", "trainable", "dtype", "batch_input_shape", "batch_shape", "input_dtype", "module"),
    *("autocast", "dynamic", "seed", "rng_type", "quantization_config", "lora_rank", "lora_alpha"),
}
_FOR_TRAINING = ("_initializer", "_regularizer", "_constraint")
_HANDLED_KEYWORDS = ("training", "mask")


class Host(Protocol):
    """What a layer needs from whoever is lowering the model around it."""

    parser: Parser
    states: StatePorts

    def call_sublayer(
        self,
        layer: Layer,
        b: Builder,
        arguments: Sequence[Any],
        masks: Sequence[Value | None],
        keywords: dict[str, Any],
    ) -> tuple[list[Value], list[Value | None]]:
        """Lowers one call, and returns its results and the mask of each."""


class Layer:
    """One call of one layer, in one spelling whichever Keras wrote it.

    It records what was read: a weight or a meaningful key that the lowering leaves unread is
    refused, never dropped. `spec`, `parser`, `keywords`, `keyword_masks`, `casts`,
    `unread_masks`, `view` and `finish` are the front end's own, and not for lowerings.
    """

    def __init__(self, spec: LayerSpec, host: Host, training: bool | None) -> None:
        self.spec = spec
        self.name = spec.path
        self.class_name = spec.class_name
        self.parser = host.parser
        self.training = training
        """Not None if the call, or that of a model around it, fixes the mode."""
        self._masks: Sequence[Value | None] = ()
        self.output_masks: Sequence[Value | None] | None = None
        """Set this to give each result a mask of the lowering's choosing."""
        self.erases_masks = False
        """Set this if the call takes the masks off its inputs, so that later layers find none."""
        self.keywords: dict[str, Any] = {}
        self.keyword_masks: dict[str, Value | None] = {}
        self.casts: dict[Value, str] = {}
        self._host = host
        self._read_keys: set[str] = set()
        self._read_keywords: set[str] = set()
        self._sublayers: list[Layer] = []
        self._state_names: list[str] = []

    @property
    def masks(self) -> Sequence[Value | None]:
        """The bool mask, if any, that came with each positional tensor."""
        self._read_keywords.add("mask")
        return self._masks

    @masks.setter
    def masks(self, masks: Sequence[Value | None]) -> None:
        self._masks = masks

    def unread_masks(self) -> list[Value]:
        """Those that reached the call, unless the lowering has asked about masks."""
        found = (*self._masks, *self.keyword_masks.values())
        return [] if "mask" in self._read_keywords else list(filter(None, found))

    def globals_of(self, filename: str) -> Mapping[str, object]:
        """The globals of a file of the user's program, from `--source` and `--define`."""
        code = self.parser.code
        return code.globals_for(self, filename) if code else self.parser.options.defines

    def view(self, spec: LayerSpec, training: bool | None) -> Layer:
        """A call of another layer, by traced code."""
        return Layer(spec, self._host, training)

    def is_own_function(self, key: str) -> bool:
        """Whether the config has a function of the user's sources under this key."""
        code, entry = self.parser.code, self.spec.config.get(key)
        return code is not None and isinstance(entry, dict) and code.handle_of(entry) is not None

    @property
    def trainable(self) -> bool:
        """False if the layer, or anything around it, is frozen."""
        return self.spec.trains

    @overload
    def get(self, key: str, kind: type[T]) -> T: ...
    @overload
    def get(self, key: str, kind: type[T], default: None) -> T | None: ...
    @overload
    def get(self, key: str, kind: type[T], default: T) -> T: ...
    def get(self, key: str, kind: type[Any], default: Any = ...) -> Any:
        """A config value of this type (`object` for any); `default` if it is absent or null.

        A null flag is false, as Keras takes `use_bias=None`.
        """
        self._read_keys.add(key)
        value = self.spec.config.get(key)
        if value is None and default is True and key in self.spec.config:
            return False
        if value is None:
            if default is ...:
                raise ConfigError(f"its config has no {key!r}")
            return default
        if kind is float and isinstance(value, int) and abs(value) < 1e300:
            return float(value)
        if kind is bool and isinstance(value, int):
            return bool(value)
        return expect_kind(value, kind, repr(key))

    def ints(self, key: str, count: int | None = None, default: Any = ...) -> tuple[int, ...]:
        """A config value that is an integer or a list; an integer is repeated `count` times."""
        value = self.get(key, object, default)
        items: list[Any] = (
            list(value) if isinstance(value, list | tuple) else [value] * (count or 1)
        )
        fits = all(isinstance(item, int) and abs(item) <= limits.MAX_SIZE for item in items)
        if not fits or count not in (None, len(items)):
            wanted = "an integer" if count == 1 else f"{count or 'a list of'} integers"
            raise ConfigError(
                f"{key!r} must be {wanted} up to {limits.MAX_SIZE:,}, not {brief(value)}"
            )
        return tuple(map(int, items))

    def size(self, key: str, default: Any = ...) -> int:
        """A config value that is a positive integer."""
        return self.sizes(key, 1, default)[0]

    def sizes(self, key: str, count: int, default: Any = ...) -> tuple[int, ...]:
        """Like `ints`, for positive ones."""
        sizes = self.ints(key, count, default)
        if min(sizes) < 1:
            raise ConfigError(f"{key!r} must be positive, not {brief(self.spec.config.get(key))}")
        return sizes

    def choice(self, key: str, known: Sequence[str], default: Any = ...) -> str:
        """A config value that is one of the `known` words; any other is refused."""
        word: str = self.get(key, str, default)
        if word not in known:
            self.refuse(f"its {key} is {brief(word)}; kcc knows {', '.join(known)}")
        return word

    def ignore(self, *keys: str) -> None:
        """Says that these config keys, or keywords of the call, do not change the result."""
        self._read_keys.update(keys)
        self._read_keywords.update(keys)

    def argument(self, name: str, default: Any = None) -> Any:
        """A keyword of the call, with its tensors as `Value`s."""
        self._read_keywords.add(name)
        value = self.keywords.get(name)
        return default if value is None else value

    def arguments(self) -> dict[str, Any]:
        """All the keywords of the call, which thereby count as read."""
        self._read_keywords.update(self.keywords)
        return dict(self.keywords)

    def settings(self) -> dict[str, Any]:
        """All the config keys not yet read or ignored, which thereby count as read."""
        config = self.spec.config
        if self.spec.is_op:
            keys = [key for key in config if key not in self._read_keys and key != "name"]
        else:
            keys = self._unread_keys()
        self._read_keys.update(keys)
        return {key: config[key] for key in keys}

    def mask_of(self, name: str) -> Value | None:
        """The mask that came with the tensor in a keyword of the call."""
        self._read_keywords.add("mask")
        return self.keyword_masks.get(name)

    def weight(
        self,
        name: str,
        shape: Sequence[Dim],
        trainable: bool = True,
        arrange: Callable[[Weight], Weight] | None = None,
    ) -> Weight:
        """The layer's next weight. Ask in the order that Keras creates them, as `build` does.

        A sublayer's weight is named by its attribute: "query_dense/kernel". The data cannot be read
        until the whole model is lowered. All calls of a shared layer get the same object, which is
        the result of `arrange` if that is given.
        """
        sizes = static(shape)
        if min(sizes, default=1) < 1 or math.prod(sizes) > limits.MAX_SIZE:
            raise ConfigError(f"its {name} cannot have the shape {brief(sizes)}")
        variables = self.spec.variables
        if name not in variables:
            variables[name] = new_variable(self.spec, name, sizes, trainable)
            if self.spec.rewrite:
                self.spec.rewrite(variables[name])
        variable = variables[name]
        if variable.shape != sizes:
            raise ConfigError(f"its calls need a {name} of both {variable.shape} and {sizes}")
        if arrange is None:
            return variable.weight
        key = getattr(arrange, "__code__", arrange)
        if key not in variable.arranged:
            variable.arranged[key] = arrange(variable.weight)
        return variable.arranged[key]

    def sublayer(self, key: str, attribute: str = "") -> Layer:
        """The layer or model under a config key. Keras holds it as `attribute`, or else `key`."""
        return self.holding(attribute or key, self.get(key, dict))

    def sublayers(self, key: str) -> list[Layer]:
        """The layers in a list under a config key."""
        names = Names()
        found: list[Layer] = []
        for entry in self.get(key, list):
            kind = snake_case(str(expect_kind(entry, dict, "a layer").get("class_name")))
            found.append(self.holding(f"{key}/{names.claim(kind)}", entry))
        return found

    def call(
        self, b: Builder, *arguments: Any, masks: Sequence[Value | None] = (), **keywords: Any
    ) -> list[Value]:
        """Lowers a call of this sublayer. `output_masks` then has each result's mask, or None."""
        values, self.output_masks = self._host.call_sublayer(self, b, arguments, masks, keywords)
        return values

    def carried_states(self, b: Builder, shapes: Sequence[Shape]) -> list[Value]:
        """For a stateful layer: new input ports with `--stateful`, or else none."""
        ports = self._host.states.open(self.name, b, shapes)
        self._state_names = [port.state for port in ports]
        return [port.value for port in ports]

    def carry_states(self, states: Sequence[Value]) -> None:
        """Gives the last states, to be paired with the ports from `carried_states`."""
        self._host.states.last.update(zip(self._state_names, states, strict=False))

    def refuse(self, reason: str) -> NoReturn:
        """Gives up on a layer that is sound, but that kcc cannot express."""
        raise UnsupportedError(reason)

    def finish(self) -> None:
        """Refuses whatever the lowering has left unread, here or in a sublayer."""
        if not self.spec.model:
            config = self.spec.config
            unread = [
                f"{k}={brief(config[k])}" for k in self._unread_keys() if config[k] is not None
            ]
            unread += [
                f"the argument {name!r}"
                for name, value in self.keywords.items()
                if value is not None and name not in (*self._read_keywords, *_HANDLED_KEYWORDS)
            ]
            if unread:
                self.refuse(f"kcc does not know the meaning of {printable(', '.join(unread))}")
        for sublayer in self._sublayers:
            sublayer.finish()
        self.spec.built = True

    def _unread_keys(self) -> list[str]:
        return [
            key
            for key in self.spec.config
            if key not in self._read_keys
            and key not in _BOOKKEEPING
            and not str(key).endswith(_FOR_TRAINING)
        ]

    def holding(self, attribute: str, entry: Any) -> Layer:
        """The layer that Keras holds as `attribute`, from its {"class_name", "config"}."""
        specs = self.spec.sublayers
        if attribute not in specs:
            specs[attribute] = self._host.parser.layer(entry, self.spec)
            specs[attribute].rewrite = self.spec.rewrite
        self._sublayers.append(Layer(specs[attribute], self._host, self.training))
        return self._sublayers[-1]
