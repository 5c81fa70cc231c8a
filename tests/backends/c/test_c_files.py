"""The interface of the written files, their memory, and what the command line says of them."""

import ctypes
import itertools
import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, strategies

import kcc
from kcc.backends.c.arena import Lifetime, plan_arena
from kcc.backends.c.tensors import Buffer
from kcc.compiler import ops
from kcc.compiler.ir.graph import Port
from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.ir.types import DType, Sym
from kcc.compiler.ir.weights import Weight
from support.c_graphs import conv, dense
from support.c_programs import NATIVE, check, outputs_of
from support.cli import DIGITS, kcc_command
from support.graphs import Sketch, assert_close, sample_inputs
from support.op_graphs import CELLS, GRAPHS, recurrent_layer


def small_graph():
    g = Sketch()
    return g.finish(g.layer("head", ops.Linear(), g.batch(3), g.weight(3, 2), g.weight(2)))


def loaded(artifact, folder):
    """The model as a function of arrays, which may be the same array."""
    artifact.save(folder / "model.c")
    subprocess.run([*NATIVE, "-shared", "-fPIC", "model.c", "-o", "m.so"], cwd=folder, check=True)
    run = ctypes.CDLL(str(folder / "m.so")).model_run
    arena = np.full(artifact.report["arena_bytes"], 0xFF, np.uint8)
    return lambda *arrays: run(*(ctypes.c_void_p(x.ctypes.data) for x in (*arrays, arena)))


@pytest.mark.parametrize(("stem", "prefix"), [("my net.v2", "my_net_v2"), ("3é", "model_3_")])
def test_the_header_takes_its_names_from_the_file(stem, prefix, tmp_path):
    artifact = kcc.compile(small_graph(), "c", batch_size=4)
    files = artifact.save(tmp_path / f"{stem}.c")
    assert sorted(file.name for file in files) == [f"{stem}.c", f"{stem}.h"]
    header = (tmp_path / f"{stem}.h").read_text()
    assert f"void {prefix}_run(const float *in0, float *out0, void *arena);" in header
    macros = dict(re.findall(rf"#define {prefix.upper()}_(\w+) (\d+)", header))
    assert macros == {"ARENA_BYTES": "16", "IN0_COUNT": "12", "OUT0_COUNT": "8"}
    subprocess.run(["cc", "-fsyntax-only", tmp_path / f"{stem}.c"], check=True)


@pytest.mark.parametrize("name", ["model.h", 'a"b.c', "a??!.c"])
def test_a_name_that_c_cannot_include_is_refused(name, tmp_path):
    with pytest.raises(kcc.InputError, match="choose a name such as"):
        kcc.compile(small_graph(), "c").save(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_it_replaces_its_own_header_but_not_the_users(tmp_path):
    artifact = kcc.compile(small_graph(), "c")
    artifact.save(tmp_path / "model.c")
    artifact.save(tmp_path / "model.c")
    (tmp_path / "model.h").write_text("struct Model;")
    with pytest.raises(kcc.InputError, match="was not written by kcc"):
        artifact.save(tmp_path / "model.c")
    assert (tmp_path / "model.h").read_text() == "struct Model;"


def test_weights_that_a_compiler_can_hardly_take_are_warned_of():
    g = Sketch()
    kernel = Weight((9000, 9000), lambda: None, name="never read")
    (warning,) = kcc.compile(g.finish(g.linear(g.batch(9000), kernel)), "c").warnings
    assert "many GB of memory for 309 MiB" in warning


def test_a_renamed_file_never_takes_its_variants_from_another_model(tmp_path):
    kcc.compile(small_graph(), "c").save(tmp_path / "model.c")
    (tmp_path / "model.c").rename(tmp_path / "old.c")
    kcc.compile(small_graph(), "c", batch_size=2).save(tmp_path / "model.c")
    older_gcc = ["cc", "-w", "-U__FILE_NAME__", "-E", tmp_path / "old.c"]
    done = subprocess.run(older_gcc, capture_output=True, text=True)
    assert "was renamed" in done.stderr or "avx2_forward" not in done.stdout


def test_it_has_only_the_kernels_that_it_uses_and_a_call_for_each_layer(tmp_path):
    kcc.compile(small_graph(), "c").save(tmp_path / "model.c")
    source = (tmp_path / "model.c").read_text()
    assert "row_product(" in source
    assert not re.search("depthwise|winograd|v_exp|v_tanh|lstm", source)
    assert re.findall(r"^    (layer_\w+)\(out0, in0, weight_\w+\);", source, re.MULTILINE) == [
        "layer_head"
    ]


def test_no_name_becomes_code(tmp_path):
    graph = GRAPHS["hostile_names"]()
    graph.info = replace(graph.info, name="*/ stop(); /* ??/\n\\")
    check(graph, opt_level=0).save(tmp_path / "model.c")
    for file in tmp_path.iterdir():
        assert "stop(" not in re.sub(r"/\*.*?\*/", "", file.read_text("ascii"), flags=re.DOTALL)


@pytest.mark.parametrize("as_numbers", [False, True])
def test_every_constant_keeps_its_bits(as_numbers, tmp_path):
    """There are enough of them to be written as a string, with every byte and every trigraph."""
    g = Sketch()
    floats = np.frombuffer(b'??/ ??= "\\0' + g.random.bytes(404_001), np.float32).copy()
    floats[np.isnan(floats)] = np.inf
    integers = np.array([np.iinfo(np.int64).min, np.iinfo(np.int64).max, -1])
    x = g.batch(1)
    graph = g.finish(g.constant(floats), g.constant(integers, DType.INT64), x)
    artifact = kcc.compile(graph, "c", weights_as_numbers=as_numbers)
    ((got, whole, _),) = outputs_of(artifact, [np.zeros((1, 1))])
    assert (got.tobytes(), whole.tolist()) == (floats.tobytes(), integers.tolist())
    artifact.save(tmp_path / "model.c")
    assert ("static const union" in (tmp_path / "model.c").read_text()) != as_numbers


def test_an_open_size_asks_for_the_input_shape():
    g = Sketch()
    with pytest.raises(kcc.UnsupportedError, match="--input-shape"):
        kcc.compile(g.finish(dense(g, g.batch(Sym(("T",)), 3), 2)), "c")


@pytest.mark.parametrize("kind", CELLS)
def test_stateful_calls_in_place_give_what_the_steps_give(kind, tmp_path):
    g = Sketch()
    x = g.batch(5, *(3, 5) * (kind == "conv"), 2)
    graph = g.finish(dense(g, recurrent_layer(g, x, CELLS[kind], units=19, sequences=True)[0], 2))
    (sequence,) = sample_inputs(graph, batch=1)
    artifact = kcc.compile(graph, "c", stateful=True)
    run, steps = loaded(artifact, tmp_path), []
    y, *states = (np.zeros(port.shape, np.float32) for port in artifact.outputs)
    for step in sequence[0]:
        run(step, *states, y, *states)
        steps.append(y.copy())
    assert_close([np.concatenate(steps, 1)], evaluate(graph, [sequence]), 1e-5)
    assert kind == "conv" or len(artifact.program.layers) == 2  # no state is copied


def test_states_that_change_places_can_be_updated_in_place(tmp_path):
    g = Sketch()
    a, b = g.batch(3, name="a"), g.batch(3, name="b")
    g.graph.inputs = [Port("a", a, state="a"), Port("b", b, state="b")]
    g.graph.outputs = [Port("a2", g.times(b, 2.0), state="a"), Port("b2", a, state="b")]
    first, second = np.float32([1, 2, 3]), np.float32([4, 5, 6])
    loaded(kcc.compile(g.graph, "c", stateful=True), tmp_path)(first, second, first, second)
    assert (first.tolist(), second.tolist()) == ([8, 10, 12], [1, 2, 3])


def test_the_arena_holds_what_is_alive_and_little_else():
    g = Sketch()
    x = g.batch(28, 28, 16)
    for _ in range(3):
        wide = g.unary("relu", conv(g, x, (1, 1), 96))
        x = g.plus(x, conv(g, conv(g, wide, (3, 3), 96, groups=96), (1, 1), 16))
    report = kcc.compile(g.finish(conv(g, x, (3, 3), 16)), "c").report
    assert report["arena_bytes"] <= 1.01 * 28 * 28 * (16 + 96 + 96) * 4
    assert report["weight_bytes"] == 4 * (3 * (17 * 96 + 10 * 96 + 97 * 16) + 16 + 16 * 16 * 16)


@given(strategies.lists(strategies.tuples(*[strategies.integers(0, 9)] * 3), min_size=1))
def test_buffers_that_are_alive_together_never_overlap(rows):
    lifetimes = {
        Buffer("t", DType.FLOAT32, 1 + 7 * size**2): Lifetime(first, first + length)
        for size, first, length in rows
    }
    arena = plan_arena(lifetimes)
    spans = {buffer: (at, at + buffer.bytes) for buffer, at in arena.offsets.items()}
    assert max(end for _, end in spans.values()) + 48 <= arena.bytes
    for a, b in itertools.combinations(lifetimes, 2):
        if lifetimes[a].first <= lifetimes[b].last and lifetimes[b].first <= lifetimes[a].last:
            assert spans[a][1] <= spans[b][0] or spans[b][1] <= spans[a][0]


def test_verify_builds_the_file_and_runs_it():
    assert "the written c file" in kcc.verify(kcc.compile(small_graph(), "c")).checked


def test_verify_catches_a_build_that_computes_something_else(monkeypatch):
    monkeypatch.setenv("CC", "cc -O0 -march=native -Dsinf=cosf -fno-builtin")
    g = Sketch()
    with pytest.raises(kcc.VerificationError, match="the c writer's output differs"):
        kcc.verify(kcc.compile(g.finish(g.unary("sin", g.batch(3))), "c"))


def test_verify_says_that_there_is_no_compiler(monkeypatch, tmp_path):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    verification = kcc.verify(kcc.compile(small_graph(), "c"))
    assert "the written c file" not in verification.checked
    assert "there is no C compiler" in str(verification)


def test_a_refusal_of_kerasify_points_here(tmp_path):
    refusal = kcc_command(DIGITS, "--target", "kerasify", "-o", tmp_path / "m", status=3).err
    assert "Try --target c: C source" in refusal
