"""Rewrites that only Caffe2DML needs."""
