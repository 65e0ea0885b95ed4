"""Exports a run, and calls that as its README says."""

import onnxruntime
import tensorflow as tf
import torch

from tests.support.scoring import command


def exported_probabilities(run, format, batch, **keys):
    folder, inputs = run.parent / format, {name: batch[name] for name in ("dense", "ids")}
    assert command("export", run, format=format, output=folder, **keys) == 0
    if format == "onnx":
        session = onnxruntime.InferenceSession(folder / "model.onnx")
        return session.run(None, {one.name: inputs[one.name] for one in session.get_inputs()})[0]
    if format == "torch":
        module = torch.export.load(folder / "model.pt2").module()
        return module(*map(torch.from_numpy, inputs.values())).numpy()
    serve = tf.saved_model.load(str(folder)).signatures["serving_default"]
    return serve(**inputs)["probability"].numpy()
