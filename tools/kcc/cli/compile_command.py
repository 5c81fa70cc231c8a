"""`kcc MODEL`: a compile, a dump, or a summary."""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kcc.artifact import Artifact
from kcc.backends.settings import Settings
from kcc.cli import files, listings
from kcc.cli.console import Console
from kcc.compilation import Compilation, Request
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.graph import Graph
from kcc.passes.manager import Instrument, PassRecord
from kcc.reporting import describe_model, describe_passes

if TYPE_CHECKING:
    from kcc.verification.verifier import Verifier


def compile_command(args: argparse.Namespace, console: Console) -> None:
    compilation = Compilation(_request(args))
    files.refuse_overwriting(args, [args.report])
    if args.report and files.is_stdout(args.report):
        args.report = "-"
    if entry := compilation.entry:
        args.output = files.output_path(args, entry)
        is_plugin = not type(compilation.target).__module__.startswith("kcc.")
        files.refuse_overwriting(args, [args.output], entry.suffix if is_plugin else "")
    dumper = None
    if args.dump_after:
        from kcc.cli.dumping import Dumper

        dumper = Dumper(args, compilation.pipeline, console)
    lower = files.open_model(args)
    graph = lower()
    if args.print_source_json:
        console.data(json.dumps(graph.info.source_config, indent=2) + "\n")
    instruments = [_progress(compilation, console)]
    try:
        if dumper:
            dumper.start(graph)
            instruments.append(dumper.after_pass)
        if args.target or args.verify or args.dump_after or args.time_passes or args.listings:
            _compile(args, compilation, lower, graph, instruments, console)
        elif args.report or not args.print_source_json:
            _summarize(args, compilation.request, graph, console)
    finally:
        for warning in graph.all_warnings():
            console.warn(warning)
        if dumper:
            dumper.finish()


def _request(args: argparse.Namespace) -> Request:
    settings = Settings(None, args.batch_size, args.compress_f16, args.stateful, args.train)
    return Request(
        args.target, args.opt_level, args.passes, args.disable_pass, settings, args.target_options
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
    lower: Callable[[], Graph],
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
    if compilation.entry is None:
        records = compilation.transform(graph, instruments)
        _print_details(args, graph, records, (), console)
        report = {"model": describe_model(graph.info), "passes": describe_passes(records)}
    else:
        try:
            artifact = Artifact(compilation, lower, instruments, graph)
        except UnsupportedError as error:
            raise _with_alternatives(error, compilation, lower, console) from error
        _print_details(args, graph, artifact._records, artifact._program.layers, console)
        report = _save(args, artifact, verifier, console)
    if verifier:
        result = verifier.result()
        report["verification"] = result.as_json()
        console.say(str(result))
    _write_report(args.report, report, graph, console)


def _save(
    args: argparse.Namespace, artifact: Artifact, verifier: Verifier | None, console: Console
) -> dict[str, Any]:
    path: Path = args.output
    size = 0

    def check(staged: Path) -> None:
        nonlocal size
        size = files.check_staged(args, staged)  # a pipe or a device has no size afterwards
        if args.report and args.report != "-":
            files.check_report_place(Path(args.report), path, staged, artifact._graph.info.files)
        if verifier:
            verifier.check_written(artifact, staged)

    console.doing(f"writing {path}")
    written = artifact._save(path, check)
    if path.suffix == ".bc" and artifact._entry.suffix == ".nn":
        console.warn(f"Unity imports only the extension .nn; rename {path} to use it as an asset")
    console.say(listings.outcome(artifact, path, size, len(written)))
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


def _with_alternatives(
    error: UnsupportedError, compilation: Compilation, lower: Callable[[], Graph], console: Console
) -> UnsupportedError:
    from kcc.survey import targets_that_take

    console.doing("trying the other targets")
    others = targets_that_take(lower(), compilation.request)
    tried = f"Targets that take this model: {', '.join(others)}." if others else ""
    return UnsupportedError(error.headline, error.refusals, error.hint, other_targets=tried)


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


def _print_details(
    args: argparse.Namespace,
    graph: Graph,
    records: Sequence[PassRecord],
    written: Sequence[Mapping[str, Any]],
    console: Console,
) -> None:
    if args.time_passes:
        console.tell(listings.pass_times(records))
    for name in dict.fromkeys(args.listings):
        if name == "patterns":
            console.data(listings.patterns(records))
        else:
            console.data(listings.OF_LAYERS[name](written or listings.layers_of(graph)))
