"""What the web app shows."""

from typing import Any

import numpy as np
from dash import dcc, html

from bt_jax.evaluation.schema import PROTOCOL_LABELS
from bt_jax.inference.maps import overlay
from bt_jax.inference.predictor import Predictor
from bt_jax.reports.pages import jpeg_uri
from bt_jax.reports.prose import listed
from bt_jax.reports.tables import shown
from bt_jax.web.service import MAX_UPLOAD_BYTES, NOTICE, TOO_LARGE, Result, Scan, scans

NO_ANSWER = "The server gave no answer. Check that it is running, and upload the files again."
FACTS = {
    "glioma": "Gliomas arise from glial cells, within the brain itself. They range from "
    "slow-growing to aggressive, and often have no sharp border.",
    "meningioma": "Meningiomas arise from the membranes that cover the brain. Most are benign and "
    "grow slowly, and they usually lie against the inside of the skull.",
    "pituitary": "Pituitary tumours arise in the gland at the base of the brain. Nearly all are "
    "benign, but they can disturb hormones or press on the optic nerves.",
    "notumor": "None of the tumour types that the model knows was seen in this slice. That does "
    "not rule out a tumour elsewhere, or another disease.",
}


def account(predictor: Predictor) -> str:
    """What the model was trained on, and how good it is."""
    about = predictor.model.about
    counts, folds = about["counts"], about.get("folds", 1)
    train, test = counts["train"], counts["test"]
    source = "synthetic phantoms" if about["synthetic"] else about.get("data")
    accuracy, scored = shown(about["test"], "accuracy"), "test"
    interval = f", with a 95% interval of {accuracy.range[1:-1]}" if accuracy.interval else ""
    if about.get("development"):
        scored = "development"
    return (
        f"Model {about['name']}: {about['method']}. It knows {listed(predictor.classes)}, from "
        f"{train['images'] // folds:,} training images{' in each fold' if folds > 1 else ''}"
        f"{f' of {source}' if source else ''}. It was right on {accuracy.point}% of "
        f"{test['images']:,} {scored} images{interval} "
        f"({PROTOCOL_LABELS[about['protocol']].lower()}), and may do far worse on other "
        "hospitals' scans."
    )


def legend(predictor: Predictor) -> html.Div:
    if not predictor.has_maps:
        return html.Div("This model votes among neighbours, so it has no gradient and no heat map.")
    ramp = overlay(np.full((8, 256), 96, np.uint8), np.tile(np.linspace(0, 1, 256), (8, 1)))
    ends, meaning = ("least", "most"), "Grad-CAM: the places that raised the answer's score"
    if predictor.locates:
        ends, meaning = ("0%", "100%"), "The probability of a tumour; the white line is at 50%"
    bar = html.Img(src=jpeg_uri(ramp, 128), alt="from blue through green to red")
    return html.Div([f"{meaning}. ", html.Span([ends[0], bar, ends[1]])])


def layout(predictor: Predictor) -> html.Main:
    controls = [
        html.Label(["Scan", dcc.Dropdown(id="scan", clearable=False, searchable=False)]),
        dcc.Checklist(["Heat map"], ["Heat map"] if predictor.locates else [], id="heat"),
        html.Button("Download CSV", id="save"),
    ]
    steps: dict[str, Any] = {"min": 1, "max": 1, "step": 1, "value": 1}
    sliders = [
        html.Label("Slice", htmlFor="slice"),
        dcc.Input(id="slice", type="range", **steps),
        html.Label("Slice number", htmlFor="number", className="unseen"),
        dcc.Input(id="number", type="number", **steps),
    ]
    prompt: list[Any] = [
        "Drop images, DICOM files or NIfTI volumes here, or ",
        html.U("choose files"),
    ]
    panel = [
        html.Div(controls, className="controls"),
        html.Div(sliders, id="volume", hidden=True),
        html.Div(id="result", className="with-heat" if predictor.locates else ""),
        html.Div(legend(predictor), id="legend", className="muted"),
        html.Div(id="batch"),
    ]
    messages = {"limit": MAX_UPLOAD_BYTES, "tooLarge": TOO_LARGE, "noAnswer": NO_ANSWER}
    return html.Main(
        [
            html.H1("Brain MRI classifier"),
            html.P(account(predictor), className="muted"),
            html.P(f"{NOTICE} Uploads are not kept.", className="warning"),
            dcc.Upload(prompt, id="upload", multiple=True, className="drop"),
            html.Div(id="status", role="status"),
            html.Div(id="errors", className="error", role="alert"),
            html.Div(panel, id="panel", hidden=True),
            dcc.Store("messages", data=messages),
            dcc.Store("shown"),
            dcc.Download("download"),
        ]
    )


def table(rows: list[list[Any]], headings: tuple[str, ...] = ()) -> html.Table:
    head = html.Thead(html.Tr([html.Th(heading) for heading in headings]))
    return html.Table([head, html.Tbody([html.Tr([html.Td(c) for c in row]) for row in rows])])


def chance(result: Result) -> str:
    return f"{result['probabilities'][result['prediction']]:.1%}"


def headline(result: Result) -> list[Any]:
    if not result["unfamiliar"]:
        return [html.H2(result["prediction"], id="prediction")]
    doubt = f"Do not trust these probabilities: {result['warning']}."
    return [html.H2("No reliable answer", id="prediction"), html.P(doubt, className="warning")]


def whole_volume(predictor: Predictor, volume: Result) -> html.P:
    how = "from its most telling slices" if predictor.model.bags else "as the mean of its slices"
    if volume["unfamiliar"]:
        doubt = f"Whole volume: no reliable answer, since {volume['warning']}."
        return html.P(doubt, className="warning")
    return html.P([f"Whole volume, {how}: ", html.B(volume["prediction"]), f" ({chance(volume)})."])


def details(result: Result) -> list[Any]:
    ranked = sorted(result["probabilities"].items(), key=lambda pair: -pair[1])
    bars = [[name, html.Progress(value=str(p), max="1"), f"{p:.1%}"] for name, p in ranked]
    text: list[Any] = [table(bars)]
    if result["prediction_set"] and not result["unfamiliar"]:
        text.append(html.P(f"Not ruled out: {', '.join(result['prediction_set'])}."))
    if len(result["members"]) > 1:
        votes = [
            [
                m["name"],
                f"{m['prediction']} {m['probability']:.0%}",
                m["weight"] and f"weight {m['weight']:.2f}",
            ]
            for m in result["members"]
        ]
        why = "The probabilities above are calibrated, so they can be surer than any vote."
        text += [html.H3("Each network's vote"), table(votes), html.P(why, className="muted")]
    if not result["unfamiliar"]:
        text.append(html.P(FACTS.get(result["prediction"]), className="muted"))
    return text


def slice_view(predictor: Predictor, scan: Scan, number: int) -> html.Div:
    result = scan.slices[number]
    sources, caption, answer = result["pictures"], result["path"], headline(result)
    if len(scan.slices) > 1:
        caption = f"Slice {number + 1} of {len(scan.slices)}: {caption}"
        answer.append(whole_volume(predictor, scan.whole))
    images = [html.Img(src=sources["image"], alt=caption, id="image")]
    if "heat" in sources:
        images.append(html.Img(src=sources["heat"], alt=f"{caption}, under its heat map", id="map"))
    crop = [
        html.Img(src=sources["crop"], alt="", id="crop"),
        html.Figcaption("What the model sees"),
    ]
    parts = [
        html.Div(answer, className="answer"),
        html.Figure([*images, html.Figcaption(caption)], className="scan"),
        html.Div(details(result), className="details"),
        html.Figure(crop, className="crop"),
    ]
    return html.Div(parts, className="result")


def views(predictor: Predictor, reply: dict[str, Any]) -> dict[str, Any]:
    """All that the page can show of a reply."""
    drawn, rows = [], []
    for scan in scans(reply["results"]):
        whole, count = scan.whole, len(scan.slices)
        label = scan.slices[0]["path"] + (f" and {count - 1} more slices" if count > 1 else "")
        own = [slice_view(predictor, scan, number) for number in range(count)]
        drawn.append({"label": label, "views": own})
        doubt = [f"none: {whole['warning']}", ""]
        rows.append(
            [label, *(doubt if whole["unfamiliar"] else [whole["prediction"], chance(whole)])]
        )
    batch = [html.H3("All answers"), table(rows, ("Scan", "Answer", "Probability"))]
    return {
        "scans": drawn,
        "batch": batch if len(rows) > 1 else None,
        "csv": reply.get("csv"),
        "errors": reply["errors"],
    }
