"""Looks into the files that `--target keras` writes, with no Keras."""

import json
import tempfile
import zipfile
from pathlib import Path

import kcc
from kcc.compiler.ir.interpreter import evaluate
from support.graphs import assert_close, sample_inputs


class Written:
    """A graph, compiled. Making one checks that kcc reads the same function back from the file."""

    def __init__(self, graph, inputs=None, **options):
        self.artifact = kcc.compile(graph, "keras", **options)
        inputs = inputs or sample_inputs(graph)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.keras")
            self.artifact.save(path)
            with zipfile.ZipFile(path) as archive:
                self.text = archive.read("config.json").decode()
            self.read_back = kcc.load(path)
            assert_close(evaluate(self.read_back, inputs), evaluate(graph, inputs))
        self.entries = {entry["name"]: entry for entry in json.loads(self.text)["config"]["layers"]}

    @staticmethod
    def of_case(case, **options):
        return Written(case.load(), case.inputs, **options)

    @property
    def classes(self):
        """The class of each layer by its name, without the inputs and the nodes of `keras.ops`."""
        return {
            name: entry["class_name"]
            for name, entry in self.entries.items()
            if entry["module"] == "keras.layers" and entry["class_name"] != "InputLayer"
        }

    def __getitem__(self, name):
        return self.entries[name]["config"]

    def calls(self, name):
        return self.entries[name]["inbound_nodes"]
