"""Runs files written by `--target onnx` in OpenCV or OpenVINO.

Jobs are as in common/job_files.py, with arrays keyed by port name.
"""

import sys
import traceback

import numpy as np
from job_files import error_file, read_jobs, save_outputs


def with_opencv(model, inputs):
    import cv2

    cv2.setNumThreads(1)
    net = cv2.dnn.readNetFromONNX(model)
    for name, array in inputs.items():
        net.setInput(np.ascontiguousarray(array, np.float32), name)
    names = net.getUnconnectedOutLayersNames()
    return dict(zip(names, net.forward(names), strict=True))


def with_openvino(model, inputs):
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    results = openvino.Core().compile_model(model, "CPU", settings)(inputs)
    return {name: array for port, array in results.items() for name in port.get_names()}


def main(runtime, jobs):
    predict = {"opencv": with_opencv, "openvino": with_openvino}[runtime]
    for job in read_jobs(jobs):
        try:
            save_outputs(job, predict(job["model"], dict(np.load(job["inputs"]))))
        except Exception:
            error_file(job).write_text(traceback.format_exc())


if __name__ == "__main__":
    main(*sys.argv[1:])
