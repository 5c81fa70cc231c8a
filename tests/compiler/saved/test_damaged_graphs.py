"""A saved graph that is damaged gets a clear error, and never gives other numbers."""

import io
import json
import random
import zipfile
from contextlib import suppress

import numpy as np
import pytest

import kcc
from kcc.compiler import limits
from kcc.compiler.ir.graph import LayerOutput
from support.cli import kcc_command
from support.graphs import Sketch
from support.kept import facts


@pytest.fixture
def path(tmp_path):
    g = Sketch()
    w = g.weight(4, 4, name="dense/kernel")
    y = g.linear(g.linear(g.batch(4), w), w.transpose(1, 0))
    y.layer_outputs.append(LayerOutput("dense"))
    g.finish(g.linear(y, w[:, :2])).save(tmp_path / "m.kcc")
    return tmp_path / "m.kcc"


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(path, members, compression=zipfile.ZIP_STORED):
    """With right checksums, as after an edit by hand. A member that is None is left out."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for name, data in members.items():
            if data is not None:
                archive.writestr(name, data)
    path.write_bytes(buffer.getvalue())


def test_a_file_cut_short_is_refused(path):
    whole = path.read_bytes()
    for size in range(4, len(whole), 41):
        path.write_bytes(whole[:size])
        with pytest.raises(kcc.InputError, match=r"m\.kcc: the file is truncated or damaged"):
            kcc.load(path)


def test_a_changed_byte_is_refused_or_harmless(path):
    whole, expected, refused = path.read_bytes(), facts(kcc.load(path)), 0
    places = range(0, len(whole), 5)
    for place in places:
        changed = bytearray(whole)
        changed[place] ^= 1 << place % 8
        path.write_bytes(changed)
        try:
            assert facts(kcc.load(path)) == expected
        except kcc.InputError as error:
            assert "m.kcc" in str(error)
            refused += 1
    assert refused > len(places) / 2


def test_a_large_weight_is_checked_when_it_is_read(path):
    g = Sketch()
    g.finish(g.linear(g.batch(600), g.weight(600, 600))).save(path)
    changed = bytearray(path.read_bytes())
    changed[len(changed) // 2] ^= 1
    path.write_bytes(changed)
    output = path.with_suffix(".onnx")
    assert "checksum is wrong" in kcc_command(path, "--target", "onnx", "-o", output, status=1).err
    assert not output.exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kcc-format": b"2\n", "manifest.json": None}, "format version 2.*upgrade kcc"),
        ({"kcc-format": b"one"}, "holds no version"),
        ({"graph.kir": None}, r"graph\.kir is missing"),
        ({"graph.kir": b"graph m(\n?"}, r"m\.kcc \(graph\.kir\):2:1"),
        ({"manifest.json": b"{"}, "invalid JSON"),
        ({"manifest.json": b'{"loads": ["0"]}'}, r"manifest\.loads\[0\] cannot be '0'"),
        ({"weights/0": None}, "weights/0 is missing"),
        ({"weights/0": bytes(60)}, "weights/0 has 60 bytes, not 64"),
    ],
)
def test_the_error_says_what_is_wrong(path, changes, message):
    rewrite(path, members_of(path) | changes)
    with pytest.raises(kcc.InputError, match=message):
        kcc.load(path)


def test_positions_outside_the_source_are_refused(path):
    members = members_of(path)
    records = json.loads(members["manifest.json"])["weights"]
    index = [record["data"] for record in records].index("gather")
    rewrite(path, members | {f"weights/{index}": np.full(8, -1, "<i4").tobytes()})
    with pytest.raises(kcc.InputError, match="elements that its sources lack"):
        facts(kcc.load(path))


def test_sizes_past_the_limits_are_refused(path, monkeypatch):
    graph, members = kcc.load(path), members_of(path)
    with monkeypatch.context() as patch:
        patch.setattr(limits, "MAX_CONFIG_BYTES", 200)
        with pytest.raises(kcc.InputError, match="past the limit of 200"):
            kcc.load(path)
        with pytest.raises(kcc.UnsupportedError, match="too large to save"):
            graph.save(path.with_name("other.kcc"))
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 1 << 20)
    rewrite(path, members | {"weights/0": bytes(4 << 20)}, zipfile.ZIP_DEFLATED)
    with pytest.raises(kcc.InputError, match="past the limit"):
        kcc.load(path)


def places_in(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


def test_an_edited_manifest_causes_no_crash(path):
    members, chance = members_of(path), random.Random(0)
    odd = [None, -1, 0, 1, 2, 1 << 70, 0.5, True, "", "absent", "gather", "object", [], [0], {}]
    refused = 0
    for _ in range(600):
        manifest = json.loads(members["manifest.json"])
        holder, key = chance.choice(list(places_in(manifest)))
        holder[key] = chance.choice(odd)
        if chance.random() < 0.1:
            del holder[key]
        rewrite(path, members | {"manifest.json": json.dumps(manifest)})
        try:
            graph = kcc.load(path)
            kcc.run(graph, np.ones((1, 4)))
        except kcc.InputError as error:
            assert "m.kcc" in str(error)
            refused += 1
            continue
        with suppress(kcc.UsageError):  # the edit may have renamed the layer
            kcc.run(graph, np.ones((1, 4)), layer="dense")
    assert 300 < refused < 600
