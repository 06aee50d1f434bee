import contextlib
import gzip
import io
import re
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pydicom
import pytest
import requests
from pydicom.data import get_testdata_file

from bt_jax import Predictor
from bt_jax.config import import_config
from bt_jax.web import page as views
from bt_jax.web.app import create_app
from bt_jax.web.service import FILE_LIMITS, MAX_UPLOAD_BYTES
from tests.data.test_decoding import nifti
from tests.helpers import RELEASED, TINY, browser, command, head, needs_chromium, put_images

PNG = cv2.imencode(".png", head())[1].tobytes()


@contextlib.contextmanager
def serving(model, *flags):
    with subprocess.Popen(
        command("serve", f"--model={model}", "--port=0", *flags), stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            line = next(line for line in process.stderr if "Serving" in line)
            yield re.search(r"http://127\.0\.0\.1:\d+", line)[0], process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def url(trained):
    with serving(trained / "model", f"--backbones={TINY}") as (address, _):
        yield address


def test_wrong_uploads_get_a_4xx_and_the_server_carries_on(url):
    for files, status, cause in [
        ({"other": ("a.png", PNG)}, 400, "multipart field"),
        ({"file": ("a.png", b"oops")}, 422, "a.png: not a JPEG"),
        ({"file": ("a.png", bytes(MAX_UPLOAD_BYTES + 1))}, 413, "64 MB"),
    ]:
        reply = requests.post(f"{url}/api/predict", files=files, timeout=60)
        assert reply.status_code == status and cause in reply.json()["error"]
    reply = requests.post(f"{url}/api/predict", files={"file": ("a.png", PNG)}, timeout=60).json()
    assert reply["prediction"] == max(reply["probabilities"], key=reply["probabilities"].get)
    assert reply["prediction"] in reply["prediction_set"] and "not for diagnosis" in reply["notice"]


def post(model, files, route="predict"):
    client = create_app(Predictor.load(model)).test_client()
    uploads = [(io.BytesIO(content), name) for name, content in files]
    return client.post(f"/api/{route}", data={"file": uploads})


def test_two_patients_files_of_one_name_stay_two_volumes(trained):
    volumes = [
        nifti(np.stack([head(n, label) for n in range(3)])) for label in ("glioma", "notumor")
    ]
    both = post(trained / "model", [("T1.nii", volume) for volume in volumes]).json
    alone = [post(trained / "model", [("T1.nii", volume)]).json for volume in volumes]
    found = [result["probabilities"] for result in both["results"] if result["kind"] == "volume"]
    assert found == [pytest.approx(reply["probabilities"], abs=1e-5) for reply in alone]
    assert "prediction" not in both


def test_small_uploads_that_unpack_to_gigabytes_are_refused(trained, monkeypatch):
    def error(*files):
        return post(trained / "model", [("a", content) for content in files]).json["error"]

    def black(side):
        return cv2.imencode(".png", np.zeros((side, side), np.uint8))[1].tobytes()

    assert "8000×8000 pixels, past the limit" in error(black(8000))
    monkeypatch.setattr("bt_jax.web.service.MAX_PIXELS", 2 * 500**2)
    assert "upload is past the limit" in error(*[black(500)] * 3)

    monkeypatch.setattr("bt_jax.web.service.FILE_LIMITS", FILE_LIMITS._replace(bytes=20_000))
    file, deflated = pydicom.dcmread(get_testdata_file("CT_small.dcm")), io.BytesIO()
    packed = gzip.compress(Path(file.filename).read_bytes())
    file.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
    file.save_as(deflated)
    for content in (packed, deflated.getvalue(), nifti(np.stack([head()] * 3))):
        assert "unpacks past the limit" in error(content)


@pytest.mark.parametrize("kind", ["weighted_mean", "linear_svm", "neighbours"])
def test_each_kind_of_released_model_has_a_page(kind):
    import_config(TINY)
    model, has_map = RELEASED / "format_1" / kind, kind != "neighbours"
    assert ('"id": "map"' in post(model, [("a.png", PNG)], "page").text) == has_map
    layout = str(views.layout(Predictor.load(model)))
    assert ("no gradient" in layout) != has_map and "images of synthetic phantoms" in layout


@needs_chromium
def test_the_page_in_a_browser(url, trained, tmp_path):
    from playwright.sync_api import expect

    name = "=<img src=x onerror=alert(1)>.png"
    put_images(tmp_path, [name])
    cv2.imwrite(tmp_path / "blank.png", np.zeros((64, 64), np.uint8))
    (tmp_path / "bad.png").write_text("oops")
    (tmp_path / "scan.nii").write_bytes(nifti(np.stack([head(n) for n in range(5)])))
    (tmp_path / "huge.png").write_bytes(bytes(MAX_UPLOAD_BYTES + 1000))
    expected = Predictor.load(trained / "model").predict(tmp_path / name)
    expect.set_options(timeout=60_000)
    with browser() as page:
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(url)
        expect(page.locator("main")).to_contain_text("not for diagnosis")
        expect(page.locator("main")).to_contain_text(re.compile(r"right on [\d.]+% of \d+ test"))
        page.wait_for_selector(".drop")
        page.keyboard.press("Tab")
        expect(page.locator(".drop")).to_have_css("outline-style", "solid")

        page.set_input_files("#upload input", [tmp_path / name, tmp_path / "bad.png"])
        expect(page.locator("#prediction")).to_have_text(expected["prediction"][0])
        expect(page.locator("#result")).to_contain_text(name)
        expect(page.locator("#errors")).to_contain_text("bad.png: not a JPEG")
        expect(page.locator("#map")).to_be_hidden()
        page.get_by_text("Heat map", exact=True).click()
        expect(page.locator("#map")).to_be_visible()
        expect(page.locator("#legend")).to_be_visible()
        with page.expect_download() as download:
            page.click("#save")
        saved = pd.read_csv(io.BytesIO(download.value.path().read_bytes()))
        assert saved["path"].tolist() == [f"'{name}"]
        np.testing.assert_allclose(
            saved.filter(regex="^p_"), expected.filter(regex="^p_"), atol=1e-5
        )

        page.set_input_files("#upload input", tmp_path / "huge.png")
        expect(page.locator("#errors")).to_contain_text("64 MB")
        page.set_input_files("#upload input", [tmp_path / "blank.png", tmp_path / name])
        expect(page.locator("#prediction")).to_have_text("No reliable answer")
        expect(page.locator("#batch tbody tr")).to_contain_text(["it is blank", name])

        page.set_input_files("#upload input", tmp_path / "scan.nii")
        expect(page.locator("#result")).to_contain_text("Slice 3 of 5: scan.nii#2")
        expect(page.locator("#result")).to_contain_text("Whole volume")
        before = sum("/api/" in address or "update" in address for address in asked)
        page.get_by_role("slider", name="Slice").press("ArrowLeft")
        expect(page.locator("#result")).to_contain_text("scan.nii#1")
        page.get_by_label("Slice number").fill("4")
        page.keyboard.press("Enter")
        expect(page.locator("#result")).to_contain_text("Slice 4 of 5: scan.nii#3")
        expect(page.get_by_role("slider")).to_have_value("4")
        assert sum("/api/" in address or "update" in address for address in asked) == before

        page.set_viewport_size({"width": 390, "height": 800})
        slider, answer = (page.locator(x).bounding_box()["y"] for x in ("#slice", "#prediction"))
        assert 0 < answer - slider < 100
        assert page.evaluate("document.documentElement.scrollWidth") <= 390

        page.route("**/api/page", lambda route: route.abort())
        page.set_input_files("#upload input", tmp_path / name)
        expect(page.locator("#errors")).to_contain_text("gave no answer")
        expect(page.locator("#prediction")).to_be_hidden()
    assert all(address.startswith((url, "data:", "blob:")) for address in asked)
