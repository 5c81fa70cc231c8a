"""Fine-tunes a classifier that was compiled with `--train` and ends in a softmax.

    spark-submit ... finetune_bigdl.py MODEL.bigdl SHAPE DATA TUNED.bigdl [--epochs N] ...

Each line of DATA is a class, counted from 0, then one sample's values in Keras's order.
"""

import argparse

import numpy as np
from bigdl.dllib.nn.criterion import ClassNLLCriterion
from bigdl.dllib.nn.layer import Model
from bigdl.dllib.optim.optimizer import SGD, MaxEpoch, Optimizer
from bigdl.dllib.utils.common import Sample, create_spark_conf, init_engine
from pyspark import SparkContext

parser = argparse.ArgumentParser()
for name in ("model", "shape", "data", "tuned"):
    parser.add_argument(name)
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--rate", type=float, default=0.05)
parser.add_argument("--batch-size", type=int, default=32, help="a multiple of the cluster's cores")
args = parser.parse_args()
shape = [int(size) for size in args.shape.split(",")]


def to_sample(line: str) -> Sample:
    values = np.array(line.split(","), np.float32)
    return Sample.from_ndarray(values[1:].reshape(shape), values[:1] + 1)  # BigDL counts from 1


with SparkContext(conf=create_spark_conf().setAppName("finetune")) as spark:
    init_engine()
    model = Model.loadModel(args.model)
    Optimizer.create(
        model=model,
        training_set=spark.textFile(args.data).map(to_sample),
        criterion=ClassNLLCriterion(logProbAsInput=False),
        optim_method=SGD(learningrate=args.rate),
        end_trigger=MaxEpoch(args.epochs),
        batch_size=args.batch_size,
    ).optimize()
    model.saveModel(args.tuned, over_write=True)
