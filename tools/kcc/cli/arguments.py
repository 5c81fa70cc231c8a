"""The command line's flags. Only light imports here, so that `--help` is quick."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from kcc import __version__
from kcc.backends.registry import targets
from kcc.compiler.errors import UsageError

DUMP_FORMATS = ("text", "diff", "json", "dot", "svg", "html")
_LISTINGS = {
    "layers": "the layers that are written",
    "layer-links": "the same, with what each reads",
    "json": "the same, as JSON",
    "tensors": "the constants that are written, with their values",
    "patterns": "the rewrites that fired",
}
# Replaced before parsing: argparse would take a mistaken `-t` as short for `-trim`.
_UNITYS_SPELLINGS = {
    "-trim": "--trim",
    "--trim-unused-by-output": "--trim",
    "-f16": "--compress-f16",
    "-json": "--print-json",
    "--print-barracuda-json": "--print-json",
}
_TARGET_OPTION = "target_option_"

_EXAMPLES = """\
examples:
  kcc model.h5                                  what is in it, and which targets take it
  kcc model.h5 --target onnx --verify           write model.onnx, and check its numbers
  kcc model.h5 -o small.onnx --compress-f16     the output's suffix implies the target
  kcc arch.json --weights w.h5 --target caffe -o out
  kcc weights.h5 --source train.py --build 'create_model(10)' --target onnx
  kcc model.h5 --dump-after all --dump-format diff
  kcc model.nn --run x.npy

exit status: 0 done, 1 bad input, 2 bad usage, 3 unsupported, 4 verification failed, 70 a bug
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see kcc --help")


def plugin_files(words: Sequence[str]) -> list[str]:
    """These are loaded before the rest is parsed, since they may add targets and their flags."""
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("--plugin", action="append", default=[])
    return list(parser.parse_known_args(words)[0].plugin)


def parse(words: Sequence[str]) -> argparse.Namespace:
    words = list(map(_normalized, words))
    parser = _build_parser(
        _reading,
        _writing,
        _compiling,
        _quantizing,
        _target_options,
        _checking,
        _running,
        _seeing,
        _general,
    )
    args, unknown = parser.parse_known_intermixed_args(words)
    if unknown:
        from difflib import get_close_matches

        flags = [flag for action in parser._actions for flag in action.option_strings]
        near = get_close_matches(unknown[0].split("=")[0], flags, n=1)
        hint = f"did you mean {near[0]}?" if near and unknown[0][0] == "-" else "see kcc --help"
        raise UsageError(f"unrecognised argument {unknown[0]!r}; {hint}")
    if args.run:
        _refuse_compiling_flags(words)
    if args.output and args.output_flag:
        raise UsageError("give the output once: after the model, or with -o")
    args.output = args.output or args.output_flag
    if args.output == "-":
        raise UsageError("the output cannot go to stdout; give it a name")
    if args.output and not (args.target or args.run):
        args.target = _implied_target(args.output, is_flagged=bool(args.output_flag))
    args.verify = args.verify or args.verify_with is not None
    if args.tolerance is not None and not args.verify:
        raise UsageError("--tolerance is for --verify and --verify-with")
    if (args.dump_format or args.dump_dir) and not (args.dump_after or args.dump_before):
        args.dump_after = ["all"]
    args.input_shape = _combine_shapes(args.input_shape)
    args.define = dict(args.define) if args.define else None
    args.rename = dict(args.rename) if args.rename else None
    args.target_options = {
        key.removeprefix(_TARGET_OPTION): value
        for key, value in vars(args).items()
        if key.startswith(_TARGET_OPTION)
    }
    return args


def _implied_target(output: str, is_flagged: bool) -> str:
    """The target with this suffix. Of a target and its variants, it is the first: the plain one."""
    entries = [e for e in targets().values() if e.suffix and output.lower().endswith(e.suffix)]
    if not entries:
        raise UsageError(f"the output {output!r} needs a --target; kcc --list-targets shows them")
    names = [entry.name for entry in entries]
    if not all(name.startswith(names[0]) for name in names):
        raise UsageError(f"{' and '.join(names)} write {output!r} alike; choose with --target")
    if not is_flagged and os.path.isfile(output):
        from kcc.compiler.keras.containers.recognize import may_hold_model

        if may_hold_model(Path(output)):  # as in `kcc *.keras`
            raise UsageError(
                f"{output!r} is a model, and a second name is the output. Give one model at a "
                "time; or, to replace it, name it with -o"
            )
    return names[0]


def _normalized(word: str) -> str:
    flag, equals, value = word.partition("=")
    return _UNITYS_SPELLINGS.get(flag, flag) + equals + value


def _refuse_compiling_flags(words: Sequence[str]) -> None:
    parser = _build_parser(_reading, _writing, _running, _general)
    if others := parser.parse_known_intermixed_args(words)[1]:
        raise UsageError(
            f"--run evaluates a file as it is, and takes no {others[0].split('=')[0]}; "
            "compile first, then run the output"
        )


def _build_parser(*groups: Callable[[_Parser], None]) -> _Parser:
    listed = "\n".join(f"  {entry.name:<16}{entry.summary}" for entry in targets().values())
    parser = _Parser(
        prog="kcc",
        usage="kcc MODEL [OUTPUT] [--target TARGET] [options]",
        description=f"Compile a Keras model, with no TensorFlow.\n\ntargets:\n{listed}",
        epilog=_EXAMPLES,
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, 2, 32, 100),
        allow_abbrev=False,
        add_help=False,
    )
    for add_group in groups:
        add_group(parser)
    return parser


def _reading(parser: _Parser) -> None:
    add = parser.add_argument_group("reading").add_argument
    add(
        "model",
        nargs="?",
        metavar="MODEL",
        help="HDF5, .keras, JSON, YAML, SavedModel, .kir or .kcc; or a URL",
    )
    add("--weights", metavar="FILE", help="weights for an architecture")
    add("--by-name", action="store_true", help="pair weights with layers by name, not by order")
    add("--init-weights", type=int, metavar="SEED", help="fill missing weights from initializers")
    add("--source", action="append", metavar="FILE", help="run your .py or .ipynb; repeatable")
    add("--build", metavar="EXPR", help="what gives the model there; default: model")
    add(
        "--define",
        action="append",
        type=_definition,
        metavar="NAME=LITERAL",
        help="give a global of your code its value; repeatable",
    )
    add("--signature", metavar="NAME", help="which signature of a SavedModel to compile")
    add("--keras-version", metavar="X.Y", help="the release of Keras, where the file does not say")
    add(
        "--keras-backend",
        choices=("theano", "tensorflow"),
        metavar="B",
        help="theano or tensorflow, where a Keras 1 file does not say",
    )
    add("--dim-ordering", choices=("th", "tf"), help="the image layout, likewise")
    add(
        "--input-shape",
        action="append",
        type=_named_shape,
        default=[],
        metavar="[NAME=]D,D",
        help="fix an input's sizes, without the batch; repeatable",
    )
    add("--trim", metavar="REGEX", help="make the layers whose names it matches the outputs")
    add(
        "--rename",
        action="append",
        type=_renaming,
        metavar="OLD=NEW",
        help="give an input or an output another name; repeatable",
    )
    add("--start-at", metavar="LAYER", help="make that layer's inputs the model's")
    add("--start-after", metavar="LAYER", help="make that layer's results the model's inputs")
    add("--inference", action="store_true", help="pass over a saved training=True")
    add("--stateful", action="store_true", help="carry recurrent state from call to call")
    add("--plugin", action="append", default=[], metavar="FILE", help="your own layers or passes")


def _writing(parser: _Parser) -> None:
    add = parser.add_argument_group("writing").add_argument
    add("output", nargs="?", help=argparse.SUPPRESS)
    add("-o", "--output", dest="output_flag", metavar="OUTPUT", help="default: named after MODEL")


def _compiling(parser: _Parser) -> None:
    add = parser.add_argument_group("compiling").add_argument
    add("--target", help="one of those above; default: by OUTPUT's suffix, or a summary")
    add(
        "-O",
        dest="opt_level",
        type=int,
        choices=(0, 1, 2),
        default=2,
        help="how much to optimise; default: -O2",
    )
    add("--batch-size", type=int, metavar="N", help="for targets that fix it")
    add("--compress-f16", action="store_true", help="store weights as float16")
    add("--train", action="store_true", help="keep what training needs")
    add(
        "--add-pass",
        type=_names,
        action="extend",
        default=[],
        metavar="NAME[@PASS]",
        help="run this too: after PASS, or before the target's passes",
    )
    add("--passes", type=_names, metavar="A,B", help="run these instead of the -O level's")
    add(
        "--disable-pass", type=_names, action="extend", default=[], metavar="A,B", help="skip these"
    )
    add("--report", metavar="FILE", help="write ports and more as JSON; - for stdout")


def _quantizing(parser: _Parser) -> None:
    add = parser.add_argument_group("quantising, for tflite and onnx").add_argument
    add("--quantize", choices=("weights", "int8"), help="int8 weights, or activations too")
    add("--calibrate", action="append", metavar="NPZ", help="typical inputs; or an .npy for each")
    add("--keep-float", metavar="REGEX", help="spare the layers whose names it matches")
    add("--int8-ports", action="store_true", help="make the inputs and outputs int8 too")


def _target_options(parser: _Parser) -> None:
    owners: dict[str, list[str]] = {}
    fields: dict[str, Any] = {}
    for entry in targets().values():
        for field in entry.option_fields():
            owners.setdefault(field.name, []).append(entry.name)
            fields.setdefault(field.name, field)
    groups: dict[str, Any] = {}
    for name, field in fields.items():
        title = f"for {' and '.join(owners[name])}"
        if title not in groups:
            groups[title] = parser.add_argument_group(title)
        keywords = dict(field.metadata)
        if isinstance(field.default, bool):
            keywords.setdefault("action", "store_true")
        elif "choices" not in keywords:
            keywords.setdefault("metavar", name.upper())
        if type(field.default) in (int, float):
            keywords.setdefault("type", type(field.default))
        flag = f"--{name.replace('_', '-')}"
        groups[title].add_argument(
            flag, dest=_TARGET_OPTION + name, default=argparse.SUPPRESS, **keywords
        )


def _checking(parser: _Parser) -> None:
    add = parser.add_argument_group("checking").add_argument
    add(
        "--verify", action="store_true", help="check the numbers after each pass, and in the output"
    )
    add("--verify-with", metavar="NPZ", help="the same, against outputs recorded from Keras")
    add("--tolerance", type=float, metavar="T", help="for both, as a share of the largest output")


def _running(parser: _Parser) -> None:
    add = parser.add_argument_group("running").add_argument
    meaning = "evaluate a Keras, .nn or Kerasify file on this input; repeatable"
    add("--run", action="append", default=[], metavar="NPY", help=meaning)


def _seeing(parser: _Parser) -> None:
    add = parser.add_argument_group("seeing").add_argument
    for flag, meaning in (
        ("--dump-after", "print the graph after these passes, lower, or all"),
        ("--dump-before", "the same, before them"),
        ("--remarks", "why rewrites of these passes, or all, did not fire"),
    ):
        add(flag, type=_names, action="extend", default=[], metavar="A,B", help=meaning)
    add("--dump-format", choices=DUMP_FORMATS, metavar="F", help=", ".join(DUMP_FORMATS))
    add("--dump-dir", metavar="DIR", help="write dumps as numbered files")
    add("--time-passes", action="store_true", help="time and nodes of each pass")
    parser.set_defaults(listings=[])
    for name, meaning in _LISTINGS.items():
        add(f"--print-{name}", dest="listings", action="append_const", const=name, help=meaning)
    add("--print-source-json", action="store_true", help="the Keras architecture")
    add(
        "--print-supported-ops",
        action="store_true",
        help="the layers and activations that kcc reads",
    )
    add("--list-passes", action="store_true", help="what each pass does")
    add("--list-targets", action="store_true", help="what each target writes")


def _general(parser: _Parser) -> None:
    add = parser.add_argument_group("general").add_argument
    add("-q", "--quiet", action="store_true", help="print only warnings and errors")
    add("-v", "--verbose", action="store_true", help="name each pass; show a bug's traceback")
    add("--version", action="version", version=f"kcc {__version__}", help="print the version")
    add("-h", "--help", action="help", help="print this")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _named_shape(text: str) -> tuple[str, tuple[int | None, ...]]:
    name, _, sizes = text.rpartition("=")
    try:
        words = _names(sizes.strip("()[]"))
        return name, tuple(None if word in ("?", "None", "-1") else int(word) for word in words)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 28,28,1 or image=28,28,1") from None


def _renaming(text: str) -> tuple[str, str]:
    old, _, new = text.rpartition("=")
    if not (old and new):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port and its new name, like image=x")
    return old, new


def _definition(text: str) -> tuple[str, object]:
    from ast import literal_eval

    name, _, literal = text.partition("=")
    try:
        return name.strip(), literal_eval(literal.strip())
    except (ValueError, SyntaxError, TypeError):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a name and a Python literal, like n_classes=10 or \"mode='max'\""
        ) from None


def _combine_shapes(given: Iterable[tuple[str, Any]]) -> Any:
    pairs = list(given)
    if not pairs:
        return None
    names = [name for name, _ in pairs]
    if not any(names):
        return [shape for _, shape in pairs]
    if not all(names) or len(set(names)) < len(names):
        raise UsageError("give every --input-shape a name of its own, or give none a name")
    return dict(pairs)
