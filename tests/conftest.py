import functools
import gc
import http.server
import os
import tempfile
import threading

import pytest

# Set before JAX is imported, and inherited by the commands that tests start.
os.environ.update(HF_HUB_OFFLINE="1", JAX_DISABLE_MOST_OPTIMIZATIONS="1")
# The workers already fill the cores, and idle BLAS threads would spin on them.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
# Most of the suite's time is compilation, which all its processes can share.
COMPILED = tempfile.TemporaryDirectory()
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", COMPILED.name)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.02")
gc.set_threshold(50_000)  # as `train.py` does


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    os.environ["BT_JAX_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BT_JAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def no_figures(monkeypatch, request):
    """Drawing takes most of a tiny run's time. Shared runs, commands and marked tests draw."""
    if not request.node.get_closest_marker("draws"):
        monkeypatch.setattr("bt_jax.reports.report.draw_figures", lambda *_: {})
        monkeypatch.setattr("bt_jax.runs.run.map_drawer", lambda *_: None)


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    """Class folders with labels.csv: 10 patients in each of 4 classes, and 8 copies."""
    from bt_jax.data.phantoms import write_phantoms

    folder = tmp_path_factory.mktemp("phantoms")
    write_phantoms(folder, patients_per_class=10, slices=3)
    return folder


@pytest.fixture
def web(tmp_path):
    """A folder that is served on loopback: (folder, URL, the paths asked for)."""
    folder, requests = tmp_path / "web", []
    folder.mkdir()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.do_GET()

        def log_request(self, *_):
            requests.append(self.path)

    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


@pytest.fixture(scope="session")
def trained(phantoms, tmp_path_factory):
    """A finished run of the tiny config, whose class names need escaping everywhere."""
    from tests.helpers import ODD_NAMES, label_table, run, tiny_settings

    folder = tmp_path_factory.mktemp("trained")
    label_table(phantoms).replace({"label": ODD_NAMES}).to_csv(folder / "labels.csv", index=False)
    run(tiny_settings(folder / "labels.csv"), folder / "run")
    return folder / "run"
