"""Runs the model in the current folder. See runtimes.py."""

import json
import pathlib

import numpy as np
import onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = 2, 3
session = onnxruntime.InferenceSession("model.onnx", options, providers=["CPUExecutionProvider"])
results = []
for call, inputs in enumerate(json.loads(pathlib.Path("inputs.json").read_text())):
    feeds = {x["name"]: np.fromfile(x["file"], x["dtype"]).reshape(x["shape"]) for x in inputs}
    results.append([])
    for at, y in enumerate(session.run(None, feeds)):
        y.tofile(file := f"{call}-{at}.out")
        results[-1].append({"dtype": str(y.dtype), "shape": y.shape, "file": file})
pathlib.Path("outputs.json").write_text(json.dumps(results))
