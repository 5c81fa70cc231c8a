import pytest

from kcc.backends.common.prototxt import net_text
from kcc.backends.common.training.options import TrainingOptions
from kcc.backends.common.training.solver import Decay, format_solver, plan_solver
from kcc.compiler.errors import InputError, UnsupportedError, UsageError
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.weights import Parameter
from support.training import compiled_with

ADAM = {"class_name": "Adam", "config": {"lr": 0.02, "beta_1": 0.8, "decay": 0.5}}


def solver(saved=ADAM, **options):
    graph = Graph(compiled_with("2.2.4", optimizer_config=saved))
    return plan_solver(graph, TrainingOptions(**options))


def test_text_format():
    layer = {
        "name": 'a"\n\\é',
        "top": ["x", "y"],
        "pooling_param": {"pool": "MAX", "pad_h": None},
        "sigmoid_param": None,
    }
    assert net_text("n", [layer]) == (
        'name: "n"\nlayer {\n'
        '  name: "a\\"\\n\\\\\\303\\251"\n  top: "x"\n  top: "y"\n'
        "  pooling_param {\n    pool: MAX\n  }\n}\n"
    )


def test_the_model_gives_the_solver():
    assert set(format_solver("n", solver()).splitlines()) == {
        *('net: "n"', 'type: "Adam"', "base_lr: 0.02", "momentum: 0.8", "momentum2: 0.999"),
        *("delta: 1e-07", 'lr_policy: "inv"', "gamma: 0.5", "power: 1.0", "max_iter: 1000"),
        "display: 100",
    }


def test_no_momentum_or_decay_is_invented():
    assert not {"momentum", "weight_decay"} & set(solver(optimizer="sgd"))


def test_flags_are_texts_or_a_mapping():
    texts = ["lr_policy=multistep", "gamma=0.1", "stepvalue=5", "stepvalue=7,9", "solver_mode=gpu"]
    mapping = {"lr_policy": "multistep", "gamma": 0.1, "stepvalue": [5, 7, 9], "solver_mode": "GPU"}
    assert solver(solver=texts) == solver(solver=mapping)
    assert "power" not in solver(solver=texts)


def test_another_type_drops_the_settings_of_the_old_one():
    fields = solver(solver=["type=sgd"])
    assert (fields["type"], fields["base_lr"], fields.get("momentum")) == ("SGD", 0.02, None)


def test_a_file_takes_the_place_of_the_optimizer(tmp_path):
    path = tmp_path / "mine.prototxt"
    path.write_text(
        '# mine\nnet: "old" base_lr: 0.3 solver_type: NESTEROV '
        "solver_mode: GPU test_iter: 2 test_interval: 9"
    )
    text = format_solver("new", solver(solver_file=path, solver={"test_iter": 4}))
    for line in (
        'net: "new"',
        'type: "Nesterov"',
        "base_lr: 0.3",
        "solver_mode: GPU",
        "test_iter: 4",
    ):
        assert line in text
    assert "momentum" not in text


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_editors_save_it(tmp_path, encoding, newline):
    path = tmp_path / "solver"
    path.write_text("base_lr: 0.3 # réglé\nmomentum: 0.5\n", encoding, newline=newline)
    fields = solver(solver_file=path)
    assert (fields["base_lr"], fields["momentum"]) == (0.3, 0.5)


def test_the_states_of_the_replaced_network_are_dropped(tmp_path):
    path = tmp_path / "solver"
    path.write_text(
        "train_state { phase: TRAIN level: 1 stage: 'a' stage: 'b' }\n"
        "test_state: { stage: 'on-train' } test_iter: 500\n"
        "test_state: { stage: 'on-test' } test_iter: 100\n"
        "test_interval: 9 base_lr: 0.3"
    )
    graph = Graph()
    text = format_solver("n", plan_solver(graph, TrainingOptions(solver_file=path)))
    assert "test_iter: 500\ntest_interval: 9\n" in text
    assert "state" not in text
    assert "only the first test_iter, 500" in "".join(graph.all_warnings())


@pytest.mark.parametrize(
    ("content", "words"),
    [(b'net_param { name: "n" }', "delete its net_param"), (b'snapshot_prefix: "\xe9"', "solver")],
)
def test_what_a_file_may_not_hold(tmp_path, content, words):
    (tmp_path / "bad").write_bytes(b"base_lr: 1\n" + content)
    with pytest.raises(InputError, match=words):
        solver(solver_file=tmp_path / "bad")


def test_an_empty_file_is_blamed_and_not_the_model(tmp_path):
    (tmp_path / "empty").touch()
    with pytest.raises(InputError, match="empty has no base_lr"):
        solver(solver_file=tmp_path / "empty")
    assert solver(solver_file=tmp_path / "empty", solver=["base_lr=0.5"])["base_lr"] == 0.5


@pytest.mark.parametrize("content", [None, b"base_rl: 1", b"base_lr: {", b"\xff", b"max_iter: -4"])
def test_a_bad_file_is_named(tmp_path, content):
    if content:
        (tmp_path / "bad").write_bytes(content)
    with pytest.raises(InputError, match=r"cannot read the solver .*bad"):
        solver(solver_file=tmp_path / "bad")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["max_itr=1"], "did you mean 'max_iter'"),
        (["max_iter"], "KEY=VALUE"),
        (["max_iter=1.5"], "whole number from 1 up"),
        (["base_lr=nan"], "a number"),
        (["lr_policy=step"], "needs --solver gamma"),
        (["test_iter=3"], "test_interval"),
        (["type=RMSProp", "momentum=0.9"], "takes no momentum"),
    ],
)
def test_bad_flags(flags, words):
    with pytest.raises(UsageError, match=words):
        solver(solver=flags)


@pytest.mark.parametrize("saved", [None, {"class_name": "Nadam", "config": {}}])
def test_a_missing_or_foreign_optimizer_has_a_way_out(saved):
    with pytest.raises(UnsupportedError, match="with --optimizer"):
        solver(saved)


def test_the_users_decay_comes_on_top_of_the_models():
    fields, regularized = {"weight_decay": 0.5}, Parameter(l1=0.3, l2=0.25)
    decay = Decay.plan(fields, [regularized])
    assert fields == {"weight_decay": 0.5, "regularization_type": "L2"}
    assert (decay.multiplier(regularized), decay.multiplier(Parameter())) == (2, 1)
    assert decay.rest(regularized) == Parameter(l1=0.3)
