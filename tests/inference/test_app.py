import contextlib
import io
import re
import shutil
import subprocess

import cv2
import numpy as np
import pandas as pd
import pytest
import requests

from bt_jax import Predictor
from bt_jax.web.page import show_result
from bt_jax.web.service import MAX_UPLOAD_BYTES, answer
from tests.data.test_decoding import nifti
from tests.helpers import RELEASED, TINY, command, head, put_images

CHROMIUM = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)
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


def test_a_knn_says_why_it_has_no_heat_map():
    predictor = Predictor.load(RELEASED / "format_1/neighbours")
    (result,) = answer(predictor, [("a.png", PNG)], for_page=True)["results"]
    assert "no gradient" in str(show_result(predictor, result, None, with_heat=True))


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on the PATH")
def test_the_page_in_a_browser(url, trained, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    name = "=<img src=x onerror=alert(1)>.png"
    put_images(tmp_path, [name])
    (tmp_path / "bad.png").write_text("oops")
    (tmp_path / "scan.nii").write_bytes(nifti(np.stack([head(n) for n in range(3)])))
    (tmp_path / "huge.png").write_bytes(bytes(MAX_UPLOAD_BYTES + 1000))
    expected = Predictor.load(trained / "model").predict(tmp_path / name)
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        page, asked = playwright.chromium.launch(executable_path=CHROMIUM).new_page(), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(url)
        expect(page.locator("main")).to_contain_text("not for diagnosis")

        page.set_input_files("#upload input", [tmp_path / name, tmp_path / "bad.png"])
        expect(page.locator("#prediction")).to_have_text(expected["prediction"][0])
        expect(page.locator("#result")).to_contain_text(name)
        expect(page.locator("#errors")).to_contain_text("bad.png: not a JPEG")
        plain = page.get_attribute("#image", "src")
        page.get_by_text("Heat map").click()
        expect(page.locator("#image")).not_to_have_attribute("src", plain)
        with page.expect_download() as download:
            page.click("#save")
        saved = pd.read_csv(io.BytesIO(download.value.path().read_bytes()))
        assert saved["path"].tolist() == [f"'{name}"]
        np.testing.assert_allclose(
            saved.filter(regex="^p_"), expected.filter(regex="^p_"), atol=1e-5
        )

        page.set_input_files("#upload input", tmp_path / "huge.png")
        expect(page.locator("#refusal")).to_contain_text("64 MB")
        page.set_input_files("#upload input", tmp_path / "scan.nii")
        expect(page.locator("#result")).to_contain_text("scan.nii#1")
        expect(page.locator("#result")).to_contain_text("Whole volume")
        page.get_by_role("slider").press("ArrowRight")
        expect(page.locator("#result")).to_contain_text("scan.nii#2")
    assert all(address.startswith((url, "data:", "blob:")) for address in asked)
