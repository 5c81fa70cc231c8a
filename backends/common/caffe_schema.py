"""The part of Caffe's protobuf schema that kcc uses."""

from kcc.compiler.protobuf import Field, define_messages

_PHASES = {"TRAIN": 0, "TEST": 1}
_SOLVER_TYPES = {"SGD": 0, "NESTEROV": 1, "ADAGRAD": 2, "RMSPROP": 3, "ADADELTA": 4, "ADAM": 5}

caffe = define_messages(
    "caffe",
    "proto2",
    NetState={
        "phase": Field(1, _PHASES),
        "level": Field(2, "int32"),
        "stage": Field(3, "string", repeated=True),
    },
    # Users' own solver files are parsed with this, so it has every field but the inline networks.
    Solver={
        "train_net": Field(1, "string"),
        "test_net": Field(2, "string", repeated=True),
        "test_iter": Field(3, "int32", repeated=True),
        "test_interval": Field(4, "int32"),
        "base_lr": Field(5, "float"),
        "display": Field(6, "int32"),
        "max_iter": Field(7, "int32"),
        "lr_policy": Field(8, "string"),
        "gamma": Field(9, "float"),
        "power": Field(10, "float"),
        "momentum": Field(11, "float"),
        "weight_decay": Field(12, "float"),
        "stepsize": Field(13, "int32"),
        "snapshot": Field(14, "int32"),
        "snapshot_prefix": Field(15, "string"),
        "snapshot_diff": Field(16, "bool"),
        "solver_mode": Field(17, {"CPU": 0, "GPU": 1}),
        "device_id": Field(18, "int32"),
        "test_compute_loss": Field(19, "bool"),
        "random_seed": Field(20, "int64"),
        "debug_info": Field(23, "bool"),
        "net": Field(24, "string"),
        "train_state": Field(26, "NetState"),
        "test_state": Field(27, "NetState", repeated=True),
        "snapshot_after_train": Field(28, "bool"),
        "regularization_type": Field(29, "string"),
        "solver_type": Field(30, _SOLVER_TYPES),
        "delta": Field(31, "float"),
        "test_initialization": Field(32, "bool"),
        "average_loss": Field(33, "int32"),
        "stepvalue": Field(34, "int32", repeated=True),
        "clip_gradients": Field(35, "float"),
        "iter_size": Field(36, "int32"),
        "snapshot_format": Field(37, {"HDF5": 0, "BINARYPROTO": 1}),
        "rms_decay": Field(38, "float"),
        "momentum2": Field(39, "float"),
        "type": Field(40, "string"),
        "layer_wise_reduce": Field(41, "bool"),
        "weights": Field(42, "string", repeated=True),
    },
)
