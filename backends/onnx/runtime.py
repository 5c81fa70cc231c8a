"""Checks and runs a written file, for `--verify`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from kcc.compiler.errors import InternalError, UsageError
from kcc.compiler.ir.types import Array


def check_file(path: Path, opset: int) -> None:
    """Runs ONNX's checker and its shape inference."""
    import onnx

    if opset > (newest := onnx.defs.onnx_opset_version()):
        raise UsageError(
            f"the installed onnx package checks opsets up to {newest}; "
            "upgrade it, or choose a lower --opset"
        )
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise InternalError(f"ONNX's checker rejects the graph: {error}") from error


def run_file(path: Path, feeds: Mapping[str, Array], outputs: Sequence[str]) -> list[Array]:
    try:
        import onnxruntime
    except ImportError as error:
        raise UsageError(
            "running an ONNX file needs ONNX Runtime: install onnxruntime, "
            "or kcc with its 'verify' extra"
        ) from error
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # it would print to stderr
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return list(session.run(outputs, feeds))
