"""Runs files written by `--target tflite` in other runtimes than the one that `--verify` uses.

"plain" is LiteRT without XNNPACK, "micro" is TFLite Micro, and "old" is tflite-runtime 2.14. Jobs
are as in common/job_files.py, with arrays keyed by port name. Each file is called twice, and the
second answer is kept, so a state that outlives a call shows.
"""

import importlib
import multiprocessing
import sys
import traceback

import numpy as np
from job_files import error_file, read_jobs, save_outputs

ARENA_BYTES = 64 << 20
PATIENCE_SECONDS = 120


def with_interpreter(module, model, inputs):
    resolver = module.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    call = module.Interpreter(model, experimental_op_resolver_type=resolver).get_signature_runner()
    call(**inputs)
    return call(**inputs)


def with_micro(module, model, inputs):
    from tflite_micro.python.tflite_micro import runtime

    micro = runtime.Interpreter.from_file(model, arena_size=ARENA_BYTES)
    for _ in range(2):
        for position, array in enumerate(inputs.values()):
            micro.set_input(array, position)
        micro.invoke()
    ports = module.Interpreter(model).get_output_details()  # Micro knows no names
    return {port["name"]: micro.get_output(position) for position, port in enumerate(ports)}


def run_job(predict, module, job):
    try:
        save_outputs(job, predict(module, job["model"], dict(np.load(job["inputs"]))))
    except Exception:
        error_file(job).write_text(traceback.format_exc())


def main(runtime, jobs):
    package = "tflite_runtime" if runtime == "old" else "ai_edge_litert"
    module = importlib.import_module(f"{package}.interpreter")
    predict = with_micro if runtime == "micro" else with_interpreter
    if runtime == "micro":
        importlib.import_module("tflite_micro.python.tflite_micro.runtime")  # once for all jobs
    for job in read_jobs(jobs):
        # A kernel that dislikes its operands may abort the process.
        child = multiprocessing.Process(target=run_job, args=(predict, module, job))
        child.start()
        child.join(PATIENCE_SECONDS)
        if child.exitcode != 0:
            child.kill()
            error_file(job).write_text(f"the runtime ended with status {child.exitcode}")


if __name__ == "__main__":
    main(*sys.argv[1:])
