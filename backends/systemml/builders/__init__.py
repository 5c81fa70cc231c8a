"""Small groups of Caffe2DML layers, which the ops and the emulations are written with."""
