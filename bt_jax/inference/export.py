"""A model as one ONNX file, from the networks' input to calibrated probabilities."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun

from bt_jax import store
from bt_jax.data.crop import network_input
from bt_jax.errors import UserError, first_line, install_line
from bt_jax.host import stock_convolutions
from bt_jax.inference.assessor import Assessor, probe_images
from bt_jax.inference.combiners import Neighbours
from bt_jax.inference.model import Model
from bt_jax.training.forward import Prediction

TOLERANCE = 1e-4
MOST_BYTES = 2**31  # of one file, by the protocol buffer format


def input_sizes(model: Model) -> list[int]:
    return sorted({member.classifier.input_size for member in model.members})


def one_image(model: Model) -> Callable:
    """From (size, size) pixels for each of `input_sizes` to (classes,), in JAX's own primitives."""

    def probabilities(*images: jax.Array) -> jax.Array:
        pixels, outputs = {len(image): image[None] for image in images}, []
        for classifier, variables in model.members:
            output = classifier.apply(variables, pixels[classifier.input_size]).output
            outputs.append(Prediction(output.logits, hidden=output.hidden))
        return model.calibration.apply(model.combiner.probabilities(outputs))[0]

    # Traced here for one image, so that no backbone has to cope with a batch of unknown size.
    with stock_convolutions():
        blanks = [np.zeros((size, size), np.float32) for size in input_sizes(model)]
        return jaxpr_as_fun(jax.make_jaxpr(probabilities)(*blanks))


def drop_unused_constants(graph: Any) -> None:
    """The converter leaves some in the loop over images, and ONNX Runtime warns of each."""
    for node in graph.node:
        for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            if not any(x.HasField("g") for inner in body.node for x in inner.attribute):
                used = {name for inner in body.node for name in inner.input}
                used |= {output.name for output in body.output}
                for number in reversed(range(len(body.initializer))):
                    if body.initializer[number].name not in used:
                        del body.initializer[number]


def export(assessor: Assessor, path: Path) -> float:
    """Write the file, and give its largest difference from the model's answers on test patterns."""
    model, sizes = assessor.model, input_sizes(assessor.model)
    if isinstance(assessor.of_fold(0).model.combiner, Neighbours):
        raise UserError("A model that votes among neighbours cannot be exported.")
    if (
        sum(x.nbytes for member in model.members for x in jax.tree.leaves(member.variables))
        > MOST_BYTES
    ):
        raise UserError(f"The model's weights are past ONNX's limit of {MOST_BYTES >> 30} GiB.")
    try:
        import onnx
        import onnxruntime
        from jax2onnx import to_onnx
    except ImportError as error:
        raise UserError(f"Export needs an extra. Run: {install_line('export')}") from error

    names = ["pixels"] if len(sizes) == 1 else [f"pixels_{size}" for size in sizes]
    try:
        answer = one_image(model)
        graph = to_onnx(
            lambda *batches: jax.lax.map(lambda images: answer(*images), batches),
            [("images", size, size) for size in sizes],
            model_name="bt_jax",
            input_names=names,
            output_names=["probabilities"],
        )
    except Exception as error:  # a user's own backbone or combiner can fail in any way
        raise UserError(f"The model cannot be exported: {first_line(error)}") from error
    facts: dict[str, Any] = {"classes": model.classes, "crop": model.crop}
    facts["calibration"] = model.calibration._asdict()
    onnx.helper.set_model_props(graph, {name: json.dumps(x) for name, x in facts.items()})
    drop_unused_constants(graph.graph)
    content = graph.SerializeToString()

    images = probe_images()
    inputs = {
        name: np.array([network_input(image, model.crop, size) for image in images], np.float32)
        for name, size in zip(names, sizes, strict=True)
    }
    (found,) = onnxruntime.InferenceSession(content).run(None, inputs)
    difference = float(np.abs(found - assessor.assess(images).probabilities).max())
    if not difference <= TOLERANCE:
        raise UserError(
            f"The export's probabilities are off by {difference:.1e}, so it is not kept."
        )
    with store.replacing(path) as scratch:
        scratch.write_bytes(content)
    return difference
