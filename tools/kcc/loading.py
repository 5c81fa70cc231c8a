"""Opens what the user gave as a model: tells what it is, and checks the options for reading it."""

from __future__ import annotations

import numbers
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from kcc.compiler.errors import UsageError
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.verifier import require_sound
from kcc.compiler.keras.containers.contents import Contents
from kcc.compiler.keras.containers.sniff import is_ir_text
from kcc.compiler.keras.options import InputShape, LoadOptions
from kcc.missing_code import naming_sources, offering_trace

Source = Callable[[], Graph]
"""An opened model. Each call returns a new graph of it, before any pass."""

LOAD_KEYWORDS = (
    "weights",
    "by_name",
    "keras_version",
    "keras_backend",
    "dim_ordering",
    "input_shape",
    "trim",
    "start_at",
    "start_after",
    "init_weights",
    "inference",
    "source",
    "build",
    "define",
    "signature",
    "rename",
)
_RELEASE = re.compile(r"[123]\.\d{1,4}(\.\d{1,4}[\w.+-]*|-tf)?", re.ASCII)


def open_source(model: object, *, stateful: bool = False, **options: Any) -> Source:
    """Chooses a reader by what `model` holds, never by its name. `options` are `LOAD_KEYWORDS`."""
    if (names := options.pop("rename", None)) is not None:
        from kcc.compiler.ir.renaming import rename_ports

        source = open_source(model, stateful=stateful, **options)
        return lambda: rename_ports(source(), names)
    if isinstance(model, Graph):
        if given := given_options(options):
            raise UsageError(f"give {given[0]} to kcc.load; this graph is already loaded")
        # Later changes to `model` must not reach the source.
        return require_sound(model).copy().copy
    if is_ir_text(model):
        return _open_ir_text(model, **options)
    return _open_container(model, stateful=stateful, **options)


def given_options(options: Mapping[str, Any]) -> list[str]:
    """The names of those that are not at their defaults."""
    return [key for key, value in options.items() if value is not None and value is not False]


def _open_ir_text(model: Any, init_weights: int | None = None, **options: Any) -> Source:
    from kcc.ir_text import load_text

    if given := given_options(options):
        raise UsageError(
            f"--{given[0].replace('_', '-')} is for a Keras model, and this is the text of a "
            "graph; leave it out, and edit the text or dump the model again with it"
        )
    return load_text(model, init_weights).copy


def _open_saved_graph(label: str, contents: Contents, **options: Any) -> Source:
    from kcc.compiler.saved.reader import read_graph
    from kcc.ir_text import with_all_ops

    if given := given_options(options | {"stateful": None}):
        raise UsageError(
            f"--{given[0].replace('_', '-')} is for a Keras model, and {label} is a saved graph; "
            "leave it out, or give it when loading the Keras model and save the graph again"
        )
    return with_all_ops(partial(read_graph, contents)).copy


def _open_container(
    model: object,
    *,
    weights: Any = None,
    input_shape: Any = None,
    keras_version: Any = None,
    source: Any = None,
    define: Any = None,
    **keywords: Any,
) -> Source:
    from kcc.compiler.keras.containers.libraries import uses_library
    from kcc.compiler.keras.containers.read import read_source, stored_model
    from kcc.compiler.keras.dialects.detect import with_given_version
    from kcc.compiler.keras.lower import lower_model

    options = LoadOptions(
        input_shapes=_input_shapes(input_shape),
        sources=_sources(source),
        defines=_defines(define),
        **keywords,
    )
    if options.build is not None and not isinstance(options.build, str):
        raise UsageError(f"build is an expression as text, not {options.build!r}")
    if not all(isinstance(x, str | None) for x in (options.start_at, options.start_after)):
        raise UsageError("a layer to start at, or after, is given by its name")
    if not isinstance(options.signature, str | None):
        raise UsageError(f"a signature is given by its name, not {options.signature!r}")
    if options.build is not None and not options.sources:
        raise UsageError("--build is evaluated in your code; name its file with --source")
    if options.keras_backend not in (None, "theano", "tensorflow"):
        raise UsageError(f"the backend is 'theano' or 'tensorflow', not {options.keras_backend!r}")
    is_release = isinstance(keras_version, str) and _RELEASE.fullmatch(keras_version)
    if keras_version is not None and not is_release:
        raise UsageError(
            f"a version of Keras is text such as '3.10' or '2.2.4-tf', not {keras_version!r}"
        )
    if options.dim_ordering not in (None, "th", "tf"):
        raise UsageError(f"the dim ordering is 'th' or 'tf', not {options.dim_ordering!r}")
    if options.init_weights is not None and options.init_weights < 0:
        raise UsageError(f"the seed of --init-weights is 0 or more, not {options.init_weights}")
    if weights is None and not options.sources and _has_own_code(model):
        from kcc.compiler.keras.source.live.loading import lower_live_model

        return lower_live_model(model, options, keras_version).copy  # training may go on
    label, contents = read_source(model)
    if contents.saved_graph:
        keywords |= {"weights": weights, "input_shape": input_shape, "keras_version": keras_version}
        return _open_saved_graph(label, contents, source=source, define=define, **keywords)
    if options.sources:
        from kcc.compiler.keras.source.loading import lower_with_source

        is_built = contents.config is None or options.build is not None
        stored = stored_model(label, contents, weights, needs_config=False)
        stored = stored if is_built else with_given_version(stored, keras_version)
        lower = partial(lower_with_source, stored, options, keras_version)
        return offering_trace()(lower) if stored.traced and contents.config is None else lower
    with naming_sources(label):
        stored = with_given_version(stored_model(label, contents, weights), keras_version)
    if options.signature is None and uses_library(stored.config):
        from kcc.compiler.keras.source.loading import lower_with_libraries

        return naming_sources(label)(partial(lower_with_libraries, stored, options))
    return naming_sources(label)(partial(lower_model, stored, options))


def _has_own_code(model: object) -> bool:
    if isinstance(model, str | os.PathLike):
        return False
    from kcc.compiler.keras.containers.live import has_own_code

    return has_own_code(model)


def _sources(given: Any) -> tuple[str, ...]:
    paths = given if isinstance(given, list | tuple) else [] if given is None else [given]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise UsageError(f"a source is the path of a Python file or a notebook, not {given!r}")
    return tuple(map(os.fsdecode, paths))


def _defines(given: Any) -> Mapping[str, object]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise UsageError(f"define maps names to values, as in {{'n_classes': 10}}, not {given!r}")
    for name in given:
        if not isinstance(name, str) or not all(map(str.isidentifier, name.split("."))):
            raise UsageError(f"--define needs the name of a variable, not {name!r}")
    return dict(given)


def _input_shapes(given: Any) -> Sequence[InputShape] | Mapping[str, InputShape]:
    if given is None:
        return ()
    if isinstance(given, Mapping):
        return {name: _input_shape(shape) for name, shape in given.items()}
    if isinstance(given, Sequence) and all(isinstance(shape, list | tuple) for shape in given):
        return [_input_shape(shape) for shape in given]
    return [_input_shape(given)]


def _input_shape(shape: Any) -> InputShape:
    if not isinstance(shape, list | tuple) or not all(
        size is None or (isinstance(size, numbers.Integral) and int(size) > 0) for size in shape
    ):
        raise UsageError(f"an input shape is positive sizes without the batch, not {shape!r}")
    return tuple(None if size is None else int(size) for size in shape)
