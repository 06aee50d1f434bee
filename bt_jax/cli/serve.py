"""Serve the web app, and POST /api/predict, for a trained model."""

import logging
import sys

from bt_jax.cli import common
from bt_jax.errors import UserError


def main(arguments: list[str]) -> None:
    parser = common.new_parser("serve", __doc__)
    common.add_model_flags(parser)
    parser.add_argument("--port", type=common.natural, default=8050, help="0 takes a free one")
    parser.add_argument(
        "--host", default="127.0.0.1", help="there is no login, so open it with care"
    )
    options = parser.parse_args(arguments)

    import numpy as np
    import waitress

    from bt_jax.web.app import create_app
    from bt_jax.web.service import MAX_UPLOAD_BYTES

    predictor, blank = common.load_predictor(options), np.zeros((64, 64), np.uint8)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # waiting one's turn is normal
    try:
        # Waitress drops the connection at its own limit. Below it, the app can say what is wrong.
        server = waitress.create_server(
            create_app(predictor),
            host=options.host,
            port=options.port,
            max_request_body_size=15 * MAX_UPLOAD_BYTES,
        )
    except (OSError, ValueError, OverflowError) as error:
        raise UserError(
            f"Cannot listen on {options.host}:{options.port} ({error}). Try another --port."
        ) from error
    predictor.heat_maps(blank, predictor.assess([blank]), 0)  # compile before the first visitor
    port = getattr(server, "effective_port", options.port)
    print(f"Serving on http://{options.host}:{port}", file=sys.stderr, flush=True)
    server.run()
