"""`kcc MODEL`: a compile, a dump, or a summary."""

from __future__ import annotations

import argparse
import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kcc.artifact import Artifact
from kcc.backends.settings import Settings
from kcc.cli import files, listings
from kcc.cli.console import Console
from kcc.compilation import Compilation, Request, Result, quantization_of
from kcc.compiler.errors import BrokenGraphError, UnsupportedError, UsageError
from kcc.compiler.ir.graph import Graph
from kcc.loading import Source
from kcc.passes.manager import Instrument, PassRecord
from kcc.reporting import describe_model, describe_passes
from kcc.survey import warn_of_cost, with_other_targets

if TYPE_CHECKING:
    from kcc.verification.verifier import Verifier


def compile_command(args: argparse.Namespace, console: Console) -> None:
    compilation = Compilation(_request(args))
    compilation.progress = console.doing
    files.refuse_overwriting(args, [args.report])
    if args.report and files.is_stdout(args.report):
        args.report = "-"
    if entry := compilation.entry:
        args.output = files.output_path(args, entry)
        is_plugin = not type(compilation.target).__module__.startswith("kcc.")
        writes_keras = is_plugin or entry.suffix == ".keras"
        files.refuse_overwriting(args, [args.output], entry.suffix if writes_keras else "")
    for name in args.remarks:
        if name != "all" and (reason := compilation.pipeline.why_not(name)):
            raise UsageError(f"{name} has no remarks: {reason}")
    dumper = None
    if args.dump_after or args.dump_before:
        from kcc.cli.dumping import Dumper

        dumper = Dumper(args, compilation.pipeline, console)
    source = files.open_model(args)
    graph = source()
    if args.print_source_json:
        if graph.info.source_config is None:
            raise UsageError(f"{graph.info.source} holds no JSON; leave out --print-source-json")
        console.data(json.dumps(graph.info.source_config, indent=2) + "\n")
    instruments = [_progress(compilation, console)]
    if args.remarks:
        instruments.append(_remarks(args.remarks, compilation, console))
    try:
        if dumper:
            dumper.start(graph)
            instruments.append(dumper.after_pass)
        shows_passes = dumper or args.remarks or args.time_passes or args.listings
        if args.target or args.quantize or args.verify or shows_passes:
            _compile(args, compilation, source, graph, instruments, console)
        elif args.report or not args.print_source_json:
            _summarize(args, compilation.request, graph, console)
    except BrokenGraphError:
        if dumper:
            with suppress(Exception):  # it may be too broken to print, and the error matters more
                dumper.broken(graph)
        raise
    finally:
        for warning in graph.all_warnings():
            console.warn(warning)
        if dumper:
            dumper.finish()


def _request(args: argparse.Namespace) -> Request:
    quantization = quantization_of(args.quantize, args.calibrate, args.keep_float, args.int8_ports)
    settings = Settings(
        None, args.batch_size, args.compress_f16, args.stateful, args.train, quantization
    )
    return Request(
        args.target,
        args.opt_level,
        args.passes,
        args.disable_pass,
        settings,
        args.target_options,
        added=args.add_pass,
        wants_remarks=bool(args.remarks),
    )


def _summarize(args: argparse.Namespace, request: Request, graph: Graph, console: Console) -> None:
    from kcc.views.summary import format_summary, summarize

    console.doing("trying each target")
    summary = summarize(graph, request)
    _write_report(args.report, summary, graph, console)
    if args.report != "-":
        console.data(format_summary(summary))


def _compile(
    args: argparse.Namespace,
    compilation: Compilation,
    source: Source,
    graph: Graph,
    instruments: list[Instrument],
    console: Console,
) -> None:
    verifier: Verifier | None = None
    if args.verify:
        from kcc.verification.verifier import Verifier

        console.doing("running the model")
        verifier = Verifier(graph, compilation, args.verify_with, args.tolerance)
        instruments.append(verifier.after_pass)
    try:
        result = warn_of_cost(compilation.run(graph, instruments), source)
    except UnsupportedError as error:
        if compilation.target is None:
            raise
        console.doing("trying the other targets")
        raise with_other_targets(error, source, compilation.request) from error
    _print_details(args, result, console)
    if result.program:
        report = _save(args, result, source, verifier, console)
    else:
        report = {"model": describe_model(graph.info), "passes": describe_passes(result.records)}
    if result.quantization:
        report["quantization"] = result.quantization.as_json()
        console.say(str(result.quantization))
    if verifier:
        verification = verifier.result()
        report["verification"] = verification.as_json()
        console.say(str(verification))
    _write_report(args.report, report, graph, console)


def _save(
    args: argparse.Namespace,
    result: Result,
    source: Source,
    verifier: Verifier | None,
    console: Console,
) -> dict[str, Any]:
    """Writes the output, and returns the report."""
    artifact, entry = Artifact(result, source), result.compilation.entry
    path: Path = args.output
    size = 0

    def check(staged: Path) -> None:
        nonlocal size
        size = files.check_staged(args, staged)  # a pipe or a device has no size afterwards
        if args.report and args.report != "-":
            files.check_report_place(Path(args.report), path, staged, result.graph.info.files)
        if verifier:
            verifier.check_written(result, staged)

    console.doing(f"writing {path}")
    written = artifact.save(path, check=check)
    if path.suffix == ".bc" and entry and entry.suffix == ".nn":
        console.warn(f"Unity imports only the extension .nn; rename {path} to use it as an asset")
    if entry and entry.suffix == ".keras" != path.suffix and path.is_file():
        console.warn(f"Keras loads only the extension .keras; rename {path} to load it")
    console.say(listings.outcome(result, path, size, len(written)))
    return {**artifact.report, "output": {"path": str(path), "bytes": size, "files": len(written)}}


def _write_report(
    place: str | None, report: dict[str, Any], graph: Graph, console: Console
) -> None:
    if not place:
        return
    text = json.dumps(report, indent=2) + "\n"
    if place == "-":
        console.data(text)
    else:
        files.write_text(Path(place), text, graph.info.files)


def _progress(compilation: Compilation, console: Console) -> Instrument:
    names = [each.name for each in compilation.passes]
    done = 0

    def after_pass(record: PassRecord, graph: Graph) -> None:
        nonlocal done
        done += 1
        if done < len(names):
            console.doing(f"pass {done + 1} of {len(names)}: {names[done]}")
        if console.verbose:
            console.say(f"{record.name}: {record.nodes_before} -> {record.nodes_after} nodes")

    return after_pass


def _remarks(asked: list[str], compilation: Compilation, console: Console) -> Instrument:
    """Prints as each pass ends, since a later one may refuse the model."""
    passes = iter(compilation.passes)

    def after_pass(record: PassRecord, graph: Graph) -> None:
        is_named = set(next(passes).names) & set(asked)
        if is_named or ("all" in asked and record.remarks):
            console.data(listings.remarks(record, graph.info))

    return after_pass


def _print_details(args: argparse.Namespace, result: Result, console: Console) -> None:
    if args.time_passes:
        console.tell(listings.pass_times(result.records))
    for name in dict.fromkeys(args.listings):
        if name == "patterns":
            console.data(listings.patterns(result.records))
        else:
            console.data(listings.OF_LAYERS[name](listings.layers_of(result)))
