"""The Dash app and `POST /api/predict`. Results live in the browser, never on the server."""

import json
from pathlib import Path
from typing import Any

import flask
from dash import ClientsideFunction, Dash, Input, Output, State
from werkzeug.exceptions import HTTPException

from bt_jax.inference.predictor import Predictor
from bt_jax.web import page
from bt_jax.web.service import MAX_UPLOAD_BYTES, TOO_LARGE, answer, scans


def add_routes(server: flask.Flask, predictor: Predictor) -> None:
    def reply_to_upload(for_page: bool) -> dict[str, Any]:
        files = flask.request.files.getlist("file")
        if not files:
            flask.abort(400, "Send the image as the multipart field `file`.")
        contents = ((file.filename or "upload", file.read()) for file in files)
        return answer(predictor, contents, for_page)

    @server.post("/api/predict")
    def predict() -> dict[str, Any]:
        reply = reply_to_upload(for_page=False)
        if not reply["results"]:
            flask.abort(422, "; ".join(reply["errors"]))
        # The answer for the one picture or volume that most requests hold.
        headline = reply["results"][-1] if len(scans(reply["results"])) == 1 else {}
        return headline | reply

    @server.post("/api/page")
    def draw() -> flask.Response:
        views = page.views(predictor, reply_to_upload(for_page=True))
        text = json.dumps(views, default=lambda component: component.to_plotly_json())
        return flask.Response(text, mimetype="application/json")

    @server.errorhandler(HTTPException)
    def explain(error: HTTPException) -> tuple[dict[str, Any], int]:
        return {"error": TOO_LARGE if error.code == 413 else error.description}, error.code or 400


def add_callbacks(app: Dash) -> None:
    """The functions are in `assets/app.js`."""

    def connect(function: str, *ends: Any) -> None:
        app.clientside_callback(ClientsideFunction("page", function), *ends)

    upload = Input("upload", "contents"), State("upload", "filename"), State("messages", "data")
    connect("upload", *upload)
    connect(
        "show",
        Output("result", "children"),
        *(Output(control, part) for part in ("value", "max") for control in ("slice", "number")),
        Output("volume", "hidden"),
        Input("shown", "data"),
        *(Input(control, "value") for control in ("scan", "slice", "number")),
    )
    connect("heat", Output("result", "className"), Input("heat", "value"))
    connect("save", Output("download", "data"), Input("save", "n_clicks"))


def create_app(predictor: Predictor) -> flask.Flask:
    server, assets = flask.Flask(__name__), str(Path(__file__).with_name("assets"))
    server.config["MAX_CONTENT_LENGTH"] = MAX_UPLOAD_BYTES
    add_routes(server, predictor)
    app = Dash(
        __name__, server=False, assets_folder=assets, title="bt_jax", prevent_initial_callbacks=True
    )
    app.layout = page.layout(predictor)
    add_callbacks(app)
    app.init_app(server)
    return server
