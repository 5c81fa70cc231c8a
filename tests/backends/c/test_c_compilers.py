"""Optimised builds, other compilers and the sanitizers, which are too slow for every run."""

import shlex
import shutil
import subprocess

import pytest
from hypothesis import given, settings, strategies

import kcc
from support.c_graphs import KERNEL_GRAPHS
from support.c_programs import NATIVE, STRICT, check, lanes
from support.cli import DIGITS
from support.op_graphs import GRAPHS
from support.random_graphs import graphs

pytestmark = pytest.mark.engine
needs_compilers = pytest.mark.skipif(
    not all(map(shutil.which, ("c++", "clang"))), reason="it needs g++ and clang"
)

SANITIZED = (
    "cc",
    "-O0",
    "-march=native",
    "-fsanitize=address,undefined",
    "-fno-sanitize-recover=all",
)


@pytest.fixture(autouse=True)
def no_check_for_leaks(monkeypatch):
    """The program that calls the model leaves its buffers to the end of the process."""
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")


@pytest.mark.parametrize("name", KERNEL_GRAPHS)
def test_no_kernel_strays_outside_a_buffer(name):
    check(KERNEL_GRAPHS[name](), [SANITIZED, lanes(4, SANITIZED)], batch=2)


@needs_compilers
@pytest.mark.parametrize("name", ["convolutions", "cells"])
def test_optimised_kernels(name):
    check(KERNEL_GRAPHS[name](), [("cc", *STRICT), ("clang", "-march=native", *STRICT)], batch=2)


@needs_compilers
@pytest.mark.parametrize("compiler", ["c++", "clang++"])
def test_it_builds_as_cpp_and_chooses_avx2_with_no_flags(compiler, tmp_path):
    kcc.compile(DIGITS, "c").save(tmp_path / "model.cpp")
    flags = ["-O2", "-std=c++11", "-pedantic", "-Wall", "-Wextra", "-Werror", "-S", "-o", "-"]
    assembly = subprocess.check_output([compiler, *flags, tmp_path / "model.cpp"], text=True)
    assert "model_run:" in assembly
    assert "%rsp" not in assembly or ("vfmadd" in assembly and "%ymm" in assembly)


@pytest.mark.parametrize("name", ["deep", "recurrence-lstm", "recurrence-gru", "pooling-2-mean"])
def test_op(name):
    check(GRAPHS[name]())


@settings(max_examples=settings().max_examples // 4)
@given(graph=graphs(), opt_level=strategies.sampled_from([2, 0]))
def test_random_graphs(graph, opt_level):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", shlex.join(NATIVE))
        artifact = kcc.compile(graph, "c", opt_level=opt_level, batch_size=2)
        assert "the written c file" in kcc.verify(artifact).checked
