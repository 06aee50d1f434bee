"""Each download path, through the real client with its defaults, against a server on loopback."""

import hashlib
import io
import os
import socket
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest

from bt_jax import downloads
from bt_jax.errors import UserError
from tests.hosts import Host

PAYLOAD = np.random.default_rng(0).bytes(3 * 2**20)  # kagglehub writes a MiB at a time
ROUTES = {
    "web": "downloads.download(url + '/file', checksum)",
    "hub": "downloads.from_hub('tests/net', 'model.safetensors')",
    "xet": "downloads.from_hub('tests/net', 'model.safetensors')",
    "kaggle": "public.fetch_public('ds2') / 'payload'",
}
# The hub's client reads its settings on import, so each download is a process.
PROGRAM = """
import sys
from bt_jax import downloads
url, checksum, route, silence = sys.argv[1:]
downloads.TIMEOUTS = 5, float(silence)
if route.startswith("public"):
    from bt_jax.data import public
    from kagglesdk import kaggle_env
    kaggle_env._env_to_endpoint[kaggle_env.get_env()] = url
print(eval(route))
"""


def checksum(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


@pytest.fixture
def host(empty_cache):
    with Host(PAYLOAD) as host:
        threading.Thread(target=host.serve_forever, args=(0.02,), daemon=True).start()
        yield host
        host.shutdown()


@pytest.fixture(params=ROUTES)
def start(request, host, tmp_path):
    """Starts a download of PAYLOAD, as a new user with no settings would."""
    host.has_xet = request.param == "xet"
    if request.param == "kaggle":
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            archive.writestr("payload", PAYLOAD)
        host.content = buffer.getvalue()
    environment = {
        k: v for k, v in os.environ.items() if not k.startswith(("HF_", "KAGGLE", "XDG"))
    }
    environment |= {"HOME": str(tmp_path), "HF_ENDPOINT": host.url}

    def start(silence=downloads.TIMEOUTS[1]):
        arguments = host.url, checksum(PAYLOAD), ROUTES[request.param], str(silence)
        command, pipe = [sys.executable, "-c", PROGRAM, *arguments], subprocess.PIPE
        return subprocess.Popen(command, env=environment, stdout=pipe, stderr=pipe, text=True)

    return start


def only(*routes):
    return pytest.mark.parametrize("start", routes, indirect=True)


def intact(process):
    output, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    path = Path(output.splitlines()[-1])
    assert checksum(path.read_bytes()) == checksum(PAYLOAD)
    return path


def test_four_processes_download_once_and_then_need_no_server(host, start):
    host.faults = ["slow"]
    (path,) = {intact(process) for process in [start() for _ in range(4)]}
    assert host.ranges == [0]
    host.shutdown()
    host.server_close()
    assert intact(start()) == path


def test_a_503_and_a_dropped_connection_are_waited_out(host, start):
    host.faults = [503, "drop"]
    intact(start())
    assert not host.faults and len(host.ranges) >= 3


@only("web", "kaggle")
def test_a_stall_is_cut_short_and_the_download_resumes(host, start):
    host.faults = ["stall"]
    intact(start(silence=0.5))
    assert host.ranges[-1] >= 2**20


@only("hub", "kaggle")
def test_a_file_that_is_damaged_on_the_way_is_fetched_again(host, start):
    host.faults = ["damage"]
    intact(start())
    assert host.ranges == [0, 0]


@only("hub", "xet")
def test_a_file_that_is_damaged_in_the_hubs_cache_is_replaced(host, start):
    blob = intact(start()).resolve()
    blob.chmod(0o644)
    blob.write_bytes(PAYLOAD[:-4] + b"oops")
    intact(start())


@only("kaggle")
def test_a_file_that_is_missing_from_kaggles_cache_comes_back(host, start):
    intact(start()).unlink()
    intact(start())


@only("hub")
def test_a_hub_that_always_sends_damage_is_an_error(host, start):
    host.faults = ["damage"] * 2
    assert "sent a damaged model.safetensors" in start().communicate()[1]


@pytest.fixture
def fetch(host, monkeypatch):
    monkeypatch.setattr(downloads, "FIRST_WAIT_SECONDS", 0)
    return lambda: downloads.download(f"{host.url}/file", checksum(PAYLOAD)).read_bytes() == PAYLOAD


@pytest.mark.parametrize(
    ("faults", "cause"),
    [
        ([202] * downloads.ATTEMPTS, r"empty \(status 202\)"),
        ([503] * downloads.ATTEMPTS, "503"),
        ([404], "404"),
        (["damage"], "SHA256 is"),
    ],
)
def test_a_lasting_fault_is_named_and_spoils_no_later_attempt(host, fetch, faults, cause):
    host.faults = list(faults)
    with pytest.raises(UserError, match=cause):
        fetch()
    assert len(host.ranges) == len(faults) and fetch()


@pytest.mark.parametrize("faults", [[200], ["drop", "no ranges"], ["drop", "damage"]])
def test_odd_replies_still_give_the_file(host, fetch, faults):
    host.faults = faults
    assert fetch()


def test_the_next_run_resumes_a_download(host, fetch):
    host.faults = ["drop", 404]
    with pytest.raises(UserError):
        fetch()
    assert fetch() and host.ranges[-1] == len(PAYLOAD) // 2


def test_without_a_server_the_error_comes_soon(empty_cache, monkeypatch):
    waits = []
    monkeypatch.setattr("time.sleep", waits.append)
    with socket.socket() as closed, pytest.raises(UserError, match="Cannot download"):
        closed.bind(("127.0.0.1", 0))
        downloads.download(f"http://127.0.0.1:{closed.getsockname()[1]}/file", checksum(b""))
    assert sum(waits) < 1
