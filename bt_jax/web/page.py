"""What the web app shows."""

from typing import Any

from dash import dcc, html

from bt_jax.inference.predictor import Predictor
from bt_jax.web.service import NOTICE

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


def layout(predictor: Predictor) -> html.Main:
    about = predictor.model.about
    synthetic = " This model was trained on synthetic phantoms." if about["synthetic"] else ""
    controls = [
        dcc.Dropdown(id="scan", clearable=False, searchable=False),
        dcc.Checklist(["Heat map"], ["Heat map"] if predictor.locates else [], id="heat"),
        html.Button("Download CSV", id="save"),
    ]
    slider = dcc.Slider(1, 1, 1, value=1, id="slice", marks=None)
    prompt: list[Any] = [
        "Drop images, DICOM files or NIfTI volumes here, or ",
        html.U("choose files"),
    ]
    return html.Main(
        [
            html.H1("Brain MRI classifier"),
            html.P(
                f"Model {about['name']}: {about['method']}. Uploads are not kept.",
                className="muted",
            ),
            html.P(NOTICE + synthetic, className="warning"),
            dcc.Upload(prompt, id="upload", multiple=True, className="drop"),
            html.Div(id="refusal", className="error", role="alert"),
            dcc.Loading(
                [html.Div(id="errors", className="error", role="alert"), dcc.Store("reply")]
            ),
            html.Div(
                [
                    html.Div(controls, className="controls"),
                    html.Div([html.Span("Slice"), slider], id="volume", hidden=True),
                    html.Div(id="result"),
                ],
                id="panel",
                hidden=True,
            ),
            dcc.Store("accepted"),
            dcc.Download("download"),
        ]
    )


def picture(source: str, caption: str, name: str) -> html.Figure:
    return html.Figure([html.Img(src=source, alt=caption, id=name), html.Figcaption(caption)])


def table(rows: list[list[Any]]) -> html.Table:
    return html.Table(html.Tbody([html.Tr([html.Td(cell) for cell in row]) for row in rows]))


def show_result(
    predictor: Predictor, result: dict[str, Any], volume: dict[str, Any] | None, with_heat: bool
) -> html.Div:
    views, called = result["pictures"], result["prediction"]
    main, caption = views["image"], result["path"]
    if with_heat and "heat" in views:
        own = "with where the model sees a tumour. The white line marks even odds."
        shown = own if predictor.locates else f"with Grad-CAM for {called}"
        main, caption = views["heat"], f"{caption}, {shown}"
    elif with_heat:
        caption += ". This model votes among neighbours, so it has no gradient and no heat map."
    ranked = sorted(result["probabilities"].items(), key=lambda pair: -pair[1])
    text: list[Any] = [html.H2(called, id="prediction")]
    if result["unfamiliar"]:
        text.append(html.P(f"Do not trust the answer: {result['warning']}.", className="warning"))
    text.append(
        table([[name, html.Progress(value=str(p), max="1"), f"{p:.1%}"] for name, p in ranked])
    )
    if result["prediction_set"]:
        text.append(html.P(f"Conformal prediction set: {', '.join(result['prediction_set'])}."))
    if volume is not None:
        how = (
            "from its most telling slices" if predictor.model.bags else "as the mean of its slices"
        )
        chance = volume["probabilities"][volume["prediction"]]
        text.append(html.P(f"Whole volume, {how}: {volume['prediction']} ({chance:.1%})."))
    if result["members"]:
        votes = [
            [
                m["name"],
                f"{m['prediction']} {m['probability']:.0%}",
                m["weight"] and f"weight {m['weight']:.2f}",
            ]
            for m in result["members"]
        ]
        text += [html.H3("Each network's vote"), table(votes)]
    text.append(html.P(FACTS.get(called), className="muted"))
    figures = (
        picture(main, caption, "image"),
        picture(views["crop"], "What the networks see", "crop"),
    )
    return html.Div([*figures, html.Div(text)], className="result")
