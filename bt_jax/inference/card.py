"""The model card."""

import re
from typing import Any

from bt_jax.evaluation.schema import PROTOCOL_LABELS


def plain(text: str) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"[\\`*_\[\]<>|#&]", r"\\\g<0>", " ".join(text.split()))


def model_card(description: dict[str, Any]) -> str:
    about, counts = description["about"], description["about"]["counts"]
    rows = (
        f"| {plain(name)} | "
        + " | ".join(str(part["classes"][name]) for part in counts.values())
        + " |"
        for name in description["classes"]
    )
    networks = dict.fromkeys(
        f"- {plain(start)}; input {network['input_size']} pixels"
        for start, network in zip(about["starts"], description["networks"], strict=True)
    )
    warning = "\n**It was trained on synthetic phantoms, and says nothing about real MRI.**\n"
    scored = "development" if about["development"] else "test"
    folds = about.get("folds", 1)
    together = (
        f"\n\nThe model is the mean of the models of {folds} folds. The table sums over those, and "
        "the score pools each one's answers for its own test fold. Their mean has no rows left to "
        "be scored on."
    )
    newline = "\n"
    return f"""# {plain(about["name"])}

A classifier of brain MRI slices, made with bt_jax {about["versions"]["bt_jax"]}.
It is for research, not for diagnosis.
{warning if about["synthetic"] else ""}
    bt-jax predict --model=THIS_FOLDER IMAGE...

## Method

{plain(about["method"])}. Slices are made grey, stretched to the full range, and cropped by the rule
`{description["crop"]}`. The networks, and the weights that they started from:

{newline.join(networks)}

## Data and score

| Class | {" | ".join(counts)} |
| --- |{" --- |" * len(counts)}
{newline.join(rows)}

{PROTOCOL_LABELS[about["protocol"]]}: {about["test"]["accuracy"]:.1%} accuracy on \
{counts["test"]["images"]:,} {scored} images in {counts["test"]["groups"]:,} groups.\
{together if folds > 1 else ""}

## Limits

Other scanners, sequences and hospitals can lower the accuracy a great deal. The model names one of
its classes for any input; the `unfamiliar` flag catches only input far from the training set.

The folder holds no image files, file names or patient IDs. To recognise copies of its training
images, `seen.safetensors` holds a fingerprint of each, with about the detail of a 24-pixel
thumbnail. A KNN also holds its training rows' features.
"""
