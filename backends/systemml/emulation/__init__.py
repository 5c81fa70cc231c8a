"""Constructions that stand in for layers that Caffe2DML lacks."""
