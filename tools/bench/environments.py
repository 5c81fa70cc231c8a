"""Installs real Keras and the other converters, and builds the models, once each."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import catalog

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("KCC_ENVS") or Path.home() / ".cache" / "kcc-envs")
ZOO = CACHE / "bench-zoo"

REQUIREMENTS = {
    "tf2onnx": "tf2onnx==1.17.0 tensorflow-cpu==2.22.0 tf-keras==2.22.0 keras==3.16.0 "
    "onnx==1.24.0 numpy==2.4.6",
    # It uses aliases that NumPy 1.24 removed.
    "keras2ncnn": "keras2ncnn==0.2.0 h5py==3.16.0 numpy==1.23.5",
    "onnxslim": "onnxslim==0.1.98 onnx==1.24.0 onnxruntime==1.32.0 numpy==2.4.6",
}


def program(environment: str, name: str = "python") -> Path:
    """A program of one of the environments, which is installed first if need be."""
    folder, wanted = CACHE / f"peer-{environment}", REQUIREMENTS[environment]
    ready = folder / "READY"
    if not ready.exists() or ready.read_text().strip() != wanted:
        print(f"installing {environment} in {folder}", file=sys.stderr)
        _install(folder, wanted.split())
        ready.write_text(wanted + "\n")
    return folder / "bin" / name


def _install(folder: Path, requirements: Sequence[str]) -> None:
    uv = shutil.which("uv", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    if uv is None:
        sys.exit(
            f"the benchmark installs other converters with uv: {sys.executable} -m pip install uv"
        )
    subprocess.run([uv, "venv", "--quiet", "--clear", "--python", "3.11", folder], check=True)
    with tempfile.NamedTemporaryFile("w") as excludes:
        # tf-keras asks for the GPU build, which would overwrite the files of tensorflow-cpu.
        print("tensorflow", file=excludes, flush=True)
        options = ["--quiet", "--compile-bytecode", "--excludes", excludes.name]
        subprocess.run([uv, "pip", "install", *options, "-p", folder, *requirements], check=True)


def model_path(name: str, suffix: str) -> Path:
    return ZOO / catalog.FAMILIES[suffix] / name.lower() / f"model.{suffix}"


def build_models(names: Sequence[str], suffixes: Iterable[str] = catalog.FAMILIES) -> None:
    for suffix in suffixes:
        family = catalog.FAMILIES[suffix]
        missing = [n for n in names if not model_path(n, suffix).with_name("case.json").exists()]
        if missing:
            command: list[str | Path] = [program("tf2onnx"), HERE / "zoo.py", suffix, ZOO / family]
            subprocess.run([*command, *missing], check=True)
