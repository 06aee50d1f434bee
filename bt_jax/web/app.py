"""The Dash app and `POST /api/predict`. Results live in the browser, never on the server."""

import base64
import json
from pathlib import Path
from typing import Any

import flask
from dash import Dash, Input, Output, State, html
from dash.exceptions import PreventUpdate
from werkzeug.exceptions import HTTPException

from bt_jax.inference.predictor import Predictor
from bt_jax.web import page
from bt_jax.web.service import MAX_UPLOAD_BYTES, TOO_LARGE, answer

MAX_REQUEST_BYTES = MAX_UPLOAD_BYTES * 3 // 2  # the page sends base64

# Dash's own `max_size` drops a file without a word. Emptying the box lets one file come twice.
CHECK_SIZE = f"""(contents, names) => {{
    const skip = dash_clientside.no_update;
    if (!contents) return [skip, skip, skip];
    if (contents.reduce((sum, text) => sum + text.length * 0.75, 0) > {MAX_UPLOAD_BYTES})
        return [null, {json.dumps(TOO_LARGE)}, null];
    return [contents.map((text, n) => [names[n], text.split(",")[1] || ""]), "", null];
}}"""


def scans(reply: dict[str, Any] | None) -> list[list[dict[str, Any]]]:
    """The slices of each picture or volume, in order."""
    found: dict[Any, list[dict[str, Any]]] = {}
    for number, result in enumerate(reply["results"] if reply else []):
        if result["kind"] == "slice":
            found.setdefault(result["volume"] or number, []).append(result)
    return [sorted(slices, key=lambda result: result["position"]) for slices in found.values()]


def add_api(server: flask.Flask, predictor: Predictor) -> None:
    @server.post("/api/predict")
    def predict() -> tuple[dict[str, Any], int]:
        flask.request.max_content_length = MAX_UPLOAD_BYTES
        files = flask.request.files.getlist("file")
        if not files:
            flask.abort(400, "Send the image as the multipart field `file`.")
        reply = answer(predictor, ((file.filename or "upload", file.read()) for file in files))
        if not reply["results"]:
            flask.abort(422, "; ".join(reply["errors"]))
        # The answer for the one picture or volume that most requests hold.
        headline = reply["results"][-1] if len(scans(reply)) == 1 else {}
        return headline | reply, 200

    @server.errorhandler(HTTPException)
    def explain(error: HTTPException) -> tuple[dict[str, Any], int]:
        return {"error": TOO_LARGE if error.code == 413 else error.description}, error.code or 400


def add_callbacks(app: Dash, predictor: Predictor) -> None:
    outputs = (
        Output("accepted", "data"),
        Output("refusal", "children"),
        Output("upload", "contents"),
    )
    app.clientside_callback(
        CHECK_SIZE, *outputs, Input("upload", "contents"), State("upload", "filename")
    )

    @app.callback(
        Output("reply", "data"),
        Output("errors", "children"),
        Output("panel", "hidden"),
        Output("scan", "options"),
        Output("scan", "value"),
        Input("accepted", "data"),
    )
    def classify(files: list[list[str]] | None) -> tuple:
        reply = answer(
            predictor, ((name, base64.b64decode(text)) for name, text in files or []), True
        )
        labels = [
            f"{s[0]['path']} and {len(s) - 1} more slices" if s[1:] else s[0]["path"]
            for s in scans(reply)
        ]
        options = [{"label": label, "value": number} for number, label in enumerate(labels)]
        return reply, [html.P(error) for error in reply["errors"]], not options, options, 0

    @app.callback(
        Output("slice", "max"),
        Output("slice", "value"),
        Output("volume", "hidden"),
        Input("scan", "value"),
        Input("reply", "data"),
    )
    def choose_scan(scan: int, reply: dict[str, Any] | None) -> tuple[int, int, bool]:
        count = len(scans(reply)[scan]) if scans(reply) else 1
        return count, (count + 1) // 2, count == 1

    @app.callback(
        Output("result", "children"),
        Input("slice", "value"),
        Input("heat", "value"),
        State("scan", "value"),
        State("reply", "data"),
    )
    def show(number: int | None, heat: list[str], scan: int, reply: dict[str, Any]) -> Any:
        if not scans(reply):
            return None
        slices = scans(reply)[scan]
        if not 1 <= (number or 0) <= len(slices):  # the slider's box is being typed in
            raise PreventUpdate
        summaries = (
            r
            for r in reply["results"]
            if r["kind"] == "volume" and r["path"] == slices[0]["volume"]
        )
        shown = slices[(number or 1) - 1]
        return page.show_result(predictor, shown, next(summaries, None), bool(heat))

    app.clientside_callback(
        "(_, reply) => ({content: reply.csv, filename: 'predictions.csv', type: 'text/csv'})",
        Output("download", "data"),
        Input("save", "n_clicks"),
        State("reply", "data"),
    )


def create_app(predictor: Predictor) -> flask.Flask:
    server, assets = flask.Flask(__name__), str(Path(__file__).with_name("assets"))
    server.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    add_api(server, predictor)
    app = Dash(
        __name__, server=False, assets_folder=assets, title="bt_jax", prevent_initial_callbacks=True
    )
    app.layout = page.layout(predictor)
    add_callbacks(app, predictor)
    app.init_app(server)
    return server
