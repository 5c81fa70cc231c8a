"""Scores a CSV data set with a BigDL model that has one input and one output.

    spark-submit ... predict_bigdl.py MODEL.bigdl SHAPE DATA PREDICTIONS [--weights FILE]

Each line of DATA is an id, then one sample's values in Keras's order. SHAPE is the shape of a
sample, such as 8,8,1. Each line of PREDICTIONS, a new folder, is the id and the model's outputs.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence

import numpy as np
from bigdl.dllib.nn.layer import Model
from bigdl.dllib.utils.common import Sample, create_spark_conf, init_engine
from pyspark import SparkContext

parser = argparse.ArgumentParser()
for name in ("model", "shape", "data", "predictions", "--weights"):
    parser.add_argument(name)
args = parser.parse_args()
shape = [int(size) for size in args.shape.split(",")]


def to_sample(fields: Sequence[str]) -> Sample:
    features = np.array(fields[1:], np.float32).reshape(shape)
    return Sample.from_ndarray(features, np.zeros(1))  # a Sample needs a label


with SparkContext(conf=create_spark_conf().setAppName("predict")) as spark:
    init_engine()
    model = Model.loadModel(args.model, args.weights)
    rows = spark.textFile(args.data).map(lambda line: line.split(",")).cache()
    scores = model.predict(rows.map(to_sample))
    lines = scores.map(lambda score: ",".join(map(str, score.ravel())))
    rows.map(lambda fields: fields[0]).zip(lines).map(",".join).saveAsTextFile(args.predictions)
