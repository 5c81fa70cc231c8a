"""Running the user's Python, with a few lines standing for Keras."""

import json
import sys
from textwrap import dedent
from types import SimpleNamespace

import pytest

from kcc.compiler.errors import InputError, UnsupportedError, UsageError
from kcc.compiler.keras.source.script.program import Program
from kcc.compiler.keras.source.script.unknown import Unknown, require_known


class Stack:
    def __init__(self, *layers):
        self.layers = list(layers)

    def add(self, layer):
        self.layers.append(require_known(layer, "the layer"))

    def fit(self, *args):
        raise AssertionError("it trains")


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(text, others=None, name="train.py", **defines):
        for path, content in {name: text, **(others or {})}.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(dedent(content).lstrip("\n"))
        make.marks = []
        keras = SimpleNamespace(Stack=Stack, mark=lambda x: make.marks.append(x) or x)
        return Program([name], defines, {"keras": keras}.get)

    return make


def layers(program, expression="model"):
    return require_known(require_known(program.evaluate(expression), "the model").layers, "a layer")


HEAD = "import os, sys, random, json, pandas as pd, numpy as np\nfrom keras import Stack\n"
DATA = HEAD + "data = pd.read_csv('a.csv')\nflag = data.any()\n"


def test_only_what_is_needed_runs(program):
    made = program("""
        from keras import mark, Stack
        a = mark(1)
        b = mark(2)
        model = Stack(a)
        history = model.fit(mark(3))
    """)
    assert layers(made) == [1]
    assert program.marks == [1]
    assert made.lookup("b") == 2
    assert program.marks == [1, 2]
    with pytest.raises(KeyError):
        made.lookup("c")


def test_a_later_question_sees_the_values_of_its_own_turn(program):
    made = program("class A: pass\nsizes = [A]\ncount = len(sizes)\nsizes.append(2)")
    first = made.lookup("sizes")[0]
    assert made.lookup("count") == 1
    assert made.lookup("sizes") == [first, 2]


@pytest.mark.parametrize(
    "text",
    [
        "model = Stack(1)\nother = model\nother.add(2)",
        "model = Stack(1, 0)\nparts = model.layers\nparts[1] = 2",
        "def grow(m): m.add(2)\nmodel = Stack(1)\ngrow(model)",
        "def grow(m): m.add(2)\nmodel = Stack(1)\ndone = grow(m=model)",
        "grow = lambda m: m.add(2)\nmodel = Stack(1)\ngrow(model)",
        "def setup():\n global n\n n = 2\nn = 0\nsetup()\nmodel = Stack(1, n)",
        "class C: n = 0\nsetattr(C, 'n', 2)\nmodel = Stack(1, C.n)",
        "n = 2\nmodel = Stack(1, eval('n'))",
        "model = Stack(1, 2)\nfor i in range(9): model.fit(data)\ndel model",
        "model = Stack(1, 2)\nsys.exit()\nmodel.add(3)",
        "if flag: sys.exit()\nassert len(data)\nmodel = Stack(1, 2)",
        "if flag: model = pd.load_model('m')\nelse: model = Stack(1, 2)",
        "try: model = pd.load_model('m')\nexcept OSError: model = Stack(1, 2)",
        "with open('f') as f:\n x = f.read()\n y = 1 / 0\n model = Stack(1, 2)",
        "try: n = {}['n']\nexcept KeyError: n = 2\nmodel = Stack(1, n)",
        "x = np.random.rand(1, 2)\nmodel = Stack(len(x), x.shape[1])",
        "model = Stack(np.array([1, 1]).mean(), np.int(2.5))",
        "def f():\n while True:\n  if data.read(): break\n return Stack(1, 2)\nmodel = f()",
        "from gone import *\ndef f():\n log('a')\n return Stack(1, 2)\nmodel = f()",
        "from dataclasses import dataclass\n@dataclass\nclass C:\n a: 'X' = 1\n b: Y = 2\n"
        "model = Stack(C().a, C().b)",
        "import enum\nclass E(enum.Enum):\n A = 1\n B = 2\nmodel = Stack(*(e.value for e in E))",
        "from typing import NamedTuple\nclass P(NamedTuple):\n a: int\n b: int = 2\n"
        "model = Stack(*P(1))",
        "class A(Stack):\n def __init__(self):\n  super().__init__(1)\n  self.__n = 2\n"
        "  self.env = pd.make()\n  self.env.seed(len(data))\n  self.add(self.__n)\nmodel = A()",
        "R = []\ndef add(f): R.append(f)\n@add\ndef two(): return 2\nmodel = Stack(1, R[0]())",
        "def f():\n m = Stack(1, 2)\n m.compile(1 / 0)\n extra = m.graph\n return m\nmodel = f()",
        "def main(n):\n model = Stack(1)\n model.add(n)\n return 0\nsys.exit(main(2))",
        "n = 2\ndef get(): return n\ndef main():\n n = 1\n model = Stack(n, get())\nmain()",
        "def main():\n model = Stack(1, 2)\n if flag: return\n best = [][0]\nmain()",
        "def main():\n model = Stack(1, 2)\n if model: return\n model.add(3)\nmain()",
        "class A(pd.Thread):\n def __init__(self):\n  super().__init__()\n  self.start()\n"
        "  self.net = Stack(1, 2)\nmodel = A().net",
        "def main():\n model = Stack(1, 2)\n if model: return not flag\n model.add(3)\nmain()",
        "it = iter([0, 2])\nfirst = next(it)\nmodel = Stack(1, next(it))",
        "n = 0\nglobals().update(n=2)\nmodel = Stack(1, n)",
        "r = np.random.RandomState(0)\nr.randint(9)\nmodel = Stack(1, r.randint(9) + 2)",
        "if __name__ == '__main__':\n model = Stack(1, 2)\nelse:\n model = None",
    ],
)
def test_the_model_is_what_python_would_make(program, text):
    assert layers(program(DATA + text)) == [1, 2]


@pytest.mark.parametrize(
    "text",
    [
        "if flag: model.add(2)",
        "other = model\nif flag: other.add(2)",
        "def grow(m):\n if flag: m.add(2)\ngrow(model)",
        "def grow(m):\n if flag: return\n m.add(2)\ngrow(model)",
        "def grow(): model.add(2)\nif flag: grow()",
        "for i in range(3):\n if flag: break\n model.add(i)",
        "[model.add(1) for _ in data]",
        "model.add(1 if flag is None else 2)",
        "model.add(1 if isinstance(flag, int) else 2)",
        "model.add(1 if type(flag) == int else 2)",
        "model.add({1: 2}.get(flag, 3))",
        "match flag:\n case None: pass\n case _: model.add(2)",
        "try: n = int(flag)\nexcept: n = 2\nmodel.add(n)",
        "def f():\n try: return 1 if flag else 2\n except Exception: return 3\nmodel.add(f())",
        "a = b = []\nfor row in data: a.append(row)\nmodel.add(len(b))",
        "c = {'n': 1}\nc.update(json.load(open('c')))\nmodel.add(c.get('m', 2))",
        "a = np.zeros(2)\na[0] = flag\nmodel.add(a.sum())",
        "a = [1, 2]\nrandom.shuffle(a)\nmodel.add(a[0])",
        "model.add(np.random.permutation(3))",
        "model.add(os.environ.get('WIDTH', 2))",
        "model.add(f'{flag}')",
        "r = np.random.default_rng(0)\norder = r.permutation(len(data))\nmodel.add(r.normal())",
        "r = random.Random(0)\nif flag: r.random()\nmodel.add(r.random())",
        "class C: n = 1\nfor k, v in data.items(): setattr(C, k, v)\nmodel.add(C.n)",
        "n = 1\nglobals().update(json.load(open('c')))\nmodel.add(n)",
        "class A(pd.Layer): pass\nmodel.add(A()(1))",
        "class A(pd.Mixin, Stack): pass\nmodel = A(1)",
        "inner = Stack()\nmodel.add(inner)\nif flag: inner.add(1)\n"
        "model.add(model.layers[1].layers)",
        "class C: n = 1\nc = C()\nif flag: c.n = 2\nmodel.add(c.n)",
        "def f():\n n = 1\n def g():\n  nonlocal n\n  n = 2\n if flag: g()\n"
        " return n\nmodel.add(f())",
        "for i in range(2):\n model = Stack(i)\n model.fit()",
        "import keras\nif flag: keras.set_image_data_format('channels_first')",
        "n = 1\nf = lambda: n\nmodel.fit()\nn = 2\nmodel.add(f())",
    ],
)
def test_an_unknown_never_decides_in_silence(program, text):
    with pytest.raises(UnsupportedError, match="which kcc does not run"):
        layers(program(DATA + "model = Stack(1)\n" + text))


@pytest.mark.parametrize(
    "text",
    [
        "n = data.shape[1]\nmodel = Stack(n)",
        "rows, n = data.shape\nmodel = Stack(n)",
        "n = len(data)\nm = n * 2\nmodel = Stack(m // 2)",
        "n = len({word for word in data})\nmodel = Stack(n)",
        "seen = []\nfor row in data: seen.append(row)\nn = len(seen)\nmodel = Stack(n)",
        "n = int(sys.argv[1])\nmodel = Stack()\nfor i in range(n - 2): model.add(n)",
        "def f():\n n = data.shape[1]\n return Stack(n)\nmodel = f()",
        "class A:\n def __init__(self):\n  self.n = data.n\n  self.m = Stack(self.n)\n"
        "model = A().m",
        "import argparse\np = argparse.ArgumentParser()\np.add_argument('n')\n"
        "model = Stack(p.parse_args().n)",
        "from gone import n\nmodel = Stack(n)",
        "n = len(data)\nmodel = Stack(*[n] * (n - 2))\nmodel = pd.load_model('m.h5')",
    ],
)
def test_the_define_that_is_advised_settles_it(program, text):
    with pytest.raises(UnsupportedError, match="--define n="):
        layers(program(DATA + text))
    assert layers(program(DATA + text, n=3)) == [3]


def test_a_dotted_define_stands_for_its_expression(program):
    text = DATA + "model = Stack(data.shape[1])"
    with pytest.raises(UnsupportedError, match=r"--define data\.shape="):
        layers(program(text))
    assert layers(program(text, **{"data.shape": (9, 3)})) == [3]
    text = DATA + "model = Stack(data.max())"
    with pytest.raises(UnsupportedError, match=r"--define data\.max="):
        layers(program(text))
    assert layers(program(text, **{"data.max": 255})) == [255]


def test_a_failure_is_reported_with_its_line_only_where_it_matters(program):
    made = program(HEAD + "def f():\n return {}['a']\nx = f()\nmodel = Stack(x)\ngood = Stack(1)")
    assert layers(made, "good") == [1]
    with pytest.raises(UnsupportedError, match=r"train\.py:4, which fails: KeyError"):
        layers(made)


def test_code_from_a_file_could_assign_anything(program):
    with pytest.raises(UnsupportedError, match=r"train\.py:2"):
        program("n = 1\nexec(open('settings.py').read())").lookup("n")


def test_a_functions_own_checks_hold(program):
    made = program(HEAD + "def f(n):\n assert n, 'empty'\n if n < 0: sys.exit()\n return Stack(n)")
    with pytest.raises(AssertionError, match="empty"):
        made.evaluate("f(0)")
    with pytest.raises(UnsupportedError, match=r"train\.py:5: the script exits"):
        made.evaluate("f(-1)")


def test_a_script_leaves_no_trace(program, tmp_path, capfd):
    before = set(sys.modules)
    text = """
        import os, sys, shutil, subprocess, pathlib, helper, numpy as np
        from keras import Stack
        def build():
            print("hello"); sys.stdout.write("hello")
            open("train.py", "w").write("")
            pathlib.Path("a").write_text("")
            np.save("b", np.ones(1)); np.ones(1).tofile("c"); np.lib.format.open_memmap("d", "w+")
            os.mkdir("e"); os.system("touch f"); subprocess.run(["touch", "g"])
            os.remove("helper.py"); os.environ["KCC_TRACE"] = "1"
            return Stack(helper.N)
    """
    assert layers(program(text, {"helper.py": "N = 1"}), "build()") == [1]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["helper.py", "train.py"]
    assert (tmp_path / "train.py").read_text()
    assert capfd.readouterr() == ("", "")
    assert not {"helper", "keras"} & (set(sys.modules) - before)


def test_options_have_their_defaults(program):
    text = """
        import argparse
        from keras import Stack
        p = argparse.ArgumentParser()
        p.add_argument("data")
        p.add_argument("--log", type=argparse.FileType("w"), default="log.txt")
        group = p.add_argument_group()
        group.add_argument("--units", type=int, default="4")
        p.add_argument("--no-bias", dest="bias", action="store_false")
        args = p.parse_args()
        model = Stack(args.units, args.bias)
    """
    assert layers(program(text)) == [4, True]
    assert layers(program(text, units=5)) == [5, True]


def test_python_2_keeps_its_meaning(program):
    text = """
        from keras import Stack
        print "it's", 1,  # print 'x'
        if 1 <> 2: print >> log, ("a",
            "b"); n = 7L
        try:
        \traise ValueError, "print x"
        except ValueError, error:
        \tprint
        n /= 2
        model = Stack(n, 7 / 2., round(2.5), (range(2) + [010])[2], {1: 2}.keys()[0], 1e-05)
    """
    assert layers(program(text)) == [3, 3.5, 3, 8, 1, 1e-5]
    future = "from __future__ import division\nprint 1\nn = 7 / 2"
    assert program(future).lookup("n") == 3.5


def notebook(*cells):
    def cell(source, *traceback):
        outputs = [{"output_type": "error", "traceback": traceback}] if traceback else []
        return {"cell_type": "code", "source": source, "outputs": outputs}

    return json.dumps({"cells": [cell(*each) for each in cells]})


def test_a_notebook_runs_as_it_did(program):
    text = notebook(
        ["!pip install \\\n  keras\n%matplotlib inline\nfrom keras import Stack\nfiles = !ls"],
        ["%%bash\nmodel=1"],
        ["model = Stack(0)"],
        ["%%time\nmodel = Stack(7\n  % 6)\nStack?\nif model:\n  !echo it's"],
        ["model = Stack(9)", "NameError"],
        ["model.add(2)\nplot()\nmodel.add(9)", "\x1b[0;32m----> 2\x1b[0m plot()"],
        ["%time model.add(3)"],
        ["broken = 1\nbroken = 1 / 0"],
    )
    made = program(text, name="a.ipynb")
    assert layers(made) == [1, 2, 3]
    with pytest.raises(UnsupportedError, match=r"a\.ipynb\[cell 8\]:2"):
        require_known(made.lookup("broken"), "it")


def test_modules_beside_the_source(program):
    text = """
        import sys
        sys.path.append("../vendor")
        import app.settings as settings
        from keras import Stack
        from . import blocks
        from ..shared import *
        from extra import E
        settings.WIDTH = 3
        model = Stack(blocks.width(), settings.DOUBLE, SHARED, E)
    """
    others = {
        "app/__init__.py": "import flask\nflask.run()",
        "app/settings.py": "WIDTH = 1\nDOUBLE = 2 * WIDTH\nif __name__ == '__main__': DOUBLE = 0",
        "app/shared.py": "SHARED = 4\nclass Hidden: pass",
        "app/vendor/extra.py": "E = 5",
        "app/nets/blocks.py": "from app import settings\ndef width(): return settings.WIDTH",
    }
    made = program(text, others, name="app/nets/net.py")
    assert layers(made) == [3, 2, 4, 5]
    assert {"Hidden", "width"} <= set(made.definitions())
    assert made.lookup("Hidden").__name__ == "Hidden"


def test_a_name_of_two_modules_is_not_guessed(program):
    made = program("import a, b", {"a.py": "class A: pass", "b.py": "class A: pass"})
    with pytest.raises(UnsupportedError, match=r"both a\.py and b\.py"):
        made.lookup("A")


def test_other_libraries_are_unknown(program):
    assert isinstance(program("import h5py").lookup("h5py"), Unknown)


def test_bad_input(program):
    with pytest.raises(InputError, match=r"train\.py:2: it is not Python"):
        program("a = 1\nb = = 2")
    with pytest.raises(InputError, match="not a Jupyter notebook"):
        program("[]", name="a.ipynb")
    with pytest.raises(InputError, match=r"gone\.py: cannot read"):
        Program(["gone.py"], {}, {}.get)
    with pytest.raises(UsageError, match="not a Python expression"):
        program("").evaluate("a =")


@pytest.mark.parametrize(
    "change",
    [
        "row = table[1]\nrow *= 5",
        "for row in table[1:]: row *= 5",
        "np.add.at(table, 0, 4)",
        "table.ravel()[0] = 5",
    ],
)
def test_an_array_is_changed_through_a_view(program, change):
    made = program(f"{HEAD}table = np.ones((2, 1))\n{change}\nmodel = Stack(table.sum())")
    assert layers(made) == [6]


@pytest.mark.parametrize(
    "probe",
    [
        "try:\n    import {}\n    fast = True\nexcept ImportError:\n    fast = False",
        "fast = False\ntry:\n    import {}\n    fast = True\nexcept:\n    pass",
        "fast = True\ntry:\n    from {} import pi\nexcept ImportError:\n    fast = False",
    ],
)
def test_whether_another_library_was_installed_is_unknown(program, probe):
    text = f"{HEAD}{probe}\nmodel = Stack(1 if fast else 2)"
    with pytest.raises(UnsupportedError, match=r"import of speedups.*--define fast="):
        layers(program(text.format("speedups")))
    assert layers(program(text.format("speedups"), fast=False)) == [2]
    assert layers(program(text.format("math"))) == [1]


def test_a_base_class_knows_all_its_subclasses(program):
    made = program("""
        from keras import Stack
        class Base: pass
        class Unnamed(Base): pass
        model = Stack(*(each.__name__ for each in Base.__subclasses__()))
    """)
    assert layers(made) == ["Unnamed"]


@pytest.mark.parametrize(
    "read", ["os.getenv('SIZE', 'big')", "os.environ.get('SIZE')", "os.environ['SIZE']"]
)
def test_define_gives_an_environment_variable(program, read):
    text = f"{HEAD}model = Stack(1 if {read}.lower() == 'big' else 2)"
    with pytest.raises(UnsupportedError, match=r"environment variable SIZE.*--define SIZE="):
        layers(program(text))
    assert layers(program(text, SIZE="Small")) == [2]


def test_a_function_may_tidy_the_environment(program):
    text = """
        import os
        from keras import Stack
        def make():
            os.environ["A"] = "1"
            del os.environ["A"]
            for key in os.environ:
                print(key)
            return Stack(1)
        model = make()
    """
    assert layers(program(text)) == [1]


@pytest.mark.parametrize(
    "reload",
    [
        "model = load_model('m.h5')",
        "del model\nmodel = pd.models.load_model('m.h5')",
        "loaded = model_from_json(text)\nloaded.load_weights('w.h5')\nmodel = loaded",
    ],
)
def test_a_model_that_is_loaded_again_is_the_one_that_was_built(program, reload):
    made = program(f"{DATA}from gone import *\nmodel = Stack(1)\n{reload}\nmodel.add(2)")
    assert layers(made) == [1, 2]
    assert len(made.reloads) == 1


@pytest.mark.parametrize(
    "text",
    [
        "model = None\nmodel = pd.load_model('m.h5')",
        "model = Stack(1)\nmodel = pd.load_model('m.h5').layers[0]",
        "model = Stack(1)\nloaded = pd.load_model('m.h5')\nloaded = loaded.head\nmodel = loaded",
        "model = Stack(1)\ndef f():\n model = pd.load_model('m.h5')\n return model\nmodel = f()",
    ],
)
def test_any_other_loaded_model_is_unknown(program, text):
    with pytest.raises(UnsupportedError, match="which kcc does not run"):
        layers(program(DATA + text))


def test_a_loop_that_makes_data_is_stopped_early(program):
    made = program(f"""{HEAD}from keras import mark
rows, total = [], 0
for i in range(1_000_000):
    x = np.random.rand()
    rows.append(x * mark(i))
for i in range(5_000):
    total += 1
model = Stack(total)
""")
    assert layers(made) == [5_000]
    assert 0 < len(program.marks) < 2_000
    with pytest.raises(UnsupportedError, match="turns over data"):
        layers(made, "Stack(len(rows))")


def test_the_last_call_is_the_scripts_body_though_a_print_follows(program):
    text = "def train():\n model = Stack(1)\nif __name__ == '__main__':\n train()\n print('done')"
    assert program(HEAD + text).lookup("model").layers == [1]


def test_a_reshape_in_a_skipped_loop_changes_its_array_and_not_its_library(program):
    loop = "a = np.zeros(2)\nfor row in data:\n flat = np.reshape(a, -1)\n flat[0] = 1\n"
    assert layers(program(f"{DATA}{loop}model = Stack(np.sqrt(4), len([flat]))")) == [2, 1]
    with pytest.raises(UnsupportedError, match="which kcc does not run"):
        layers(program(f"{DATA}{loop}model = Stack(a.sum())"))
