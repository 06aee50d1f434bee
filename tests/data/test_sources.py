import hashlib
import shutil
import socket
import zipfile

import numpy as np
import pytest
from kagglehub.handle import parse_dataset_handle
from kagglesdk import kaggle_env

from bt_jax import downloads
from bt_jax.data import public
from bt_jax.data.dataset import pixels
from bt_jax.data.layouts import archives
from bt_jax.errors import UserError
from bt_jax.runs.planning import find_data
from tests.helpers import head, put_images, read, tiny_settings, write_figshare_slice, write_matlab

LAYOUTS = {
    "published": {
        "Testing/Glioma/1.jpg": ("glioma", "test"),
        "Training/glioma_tumor/1.jpg": ("glioma", "train"),
        "Training/no tumor/1": ("notumor", "train"),
    },
    "crystal clean": {
        "Data/Normal/N_1.jpg": ("notumor", ""),
        "Data/Tumor/glioma_tumor/G_1.jpg": ("glioma", ""),
        "Data/Tumor/metastasis/X_1.jpg": ("metastasis", ""),
    },
    "own names": {"my set/Normal/a b.PNG": ("Normal", ""), "my set/腫瘍/é.png": ("腫瘍", "")},
    "parts within classes": {"a/test/1.png": ("a", "test"), "b/train/1.png": ("b", "train")},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("zipped", [False, True])
def test_folder_layouts(tmp_path, layout, zipped):
    root, paths = tmp_path / "data", LAYOUTS[layout]
    put_images(root, [*paths, ".ipynb_checkpoints/x.png", "__MACOSX/a/x.png"])
    for clutter in ("Thumbs.db", ".DS_Store", "._1.jpg", "README.txt"):
        (root / next(iter(paths))).with_name(clutter).write_text("x")
    rows = read(shutil.make_archive(root, "zip", root) if zipped else root).rows
    assert {row.path: (row.label, row.published) for row in rows.itertuples()} == paths
    assert rows["group"].is_unique


@pytest.mark.parametrize("pattern", ["{label}/{patient}/{n}.png", "{patient}/{label}/{n}.png"])
def test_patient_folders_become_groups(tmp_path, pattern):
    cases = [("glioma", "p1"), ("glioma", "p2"), ("notumor", "p3"), ("notumor", "p4")]
    put_images(
        tmp_path, [pattern.format(label=c, patient=p, n=n) for c, p in cases for n in (1, 2)]
    )
    dataset = read(tmp_path)
    assert dataset.groups.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert dataset.classes == ("glioma", "notumor")


def test_all_unusable_files_are_listed_unless_skipped(tmp_path):
    put_images(tmp_path, ["a/1.png", "b/2.png", "stray.png"])
    (tmp_path / "a/empty.jpg").touch()
    (tmp_path / "b/gone.jpg").symlink_to("nowhere")
    (tmp_path / "b/loop").symlink_to(tmp_path)
    causes = (
        r"(?s)3 files.*empty.jpg: an empty.*gone.jpg: no such.*stray.png: in no class.*skip_unr"
    )
    with pytest.raises(UserError, match=causes):
        read(tmp_path)
    dataset = read(tmp_path, skip_unreadable=True)
    assert len(dataset.rows) == 2 and "3 unreadable files were skipped." in dataset.notes


def test_changed_pixels_are_never_taken_from_the_cache(tmp_path):
    put_images(tmp_path, ["a/1.png", "a/2.png"])
    before = pixels(read(tmp_path), "head", 32)
    put_images(tmp_path, ["a/2.png", "a/1.png"])
    np.testing.assert_array_equal(pixels(read(tmp_path), "head", 32), before[::-1])
    assert before.dtype == np.uint8 and (before[0] != before[1]).any()


@pytest.mark.parametrize("name", ["../out.png", "/out.png", "a\\..\\..\\out.png", "C:\\out.png"])
def test_archive_members_stay_inside(tmp_path, empty_cache, name):
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.writestr(name, "x")
    with pytest.raises(UserError, match="outside its folder"):
        read(tmp_path / "x.zip")
    assert not list(tmp_path.rglob("out.png"))


def test_oversized_and_damaged_archives_are_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.writestr("a/1.png", "x")
        archive.filelist[0].file_size = archives.MAX_UNPACKED_BYTES + 1
    with pytest.raises(UserError, match="past the limit"):
        read(tmp_path / "x.zip")
    (tmp_path / "x.zip").write_text("half a download")
    with pytest.raises(UserError, match="Cannot unpack"):
        read(tmp_path / "x.zip")


def test_figshare_is_downloaded_checked_and_read(tmp_path, web, monkeypatch):
    folder, url, requests = web
    with zipfile.ZipFile(folder / "1", "w") as archive:
        for n in range(1, 12):
            write_figshare_slice(tmp_path / "s.mat", head(n), n % 3 + 1, f"{n // 2:03}")
            archive.write(tmp_path / "s.mat", f"{n}.mat")
    write_matlab(folder / "2", {"cvind": np.arange(1.0, 12) % 5 + 1})
    sums = [hashlib.md5((folder / name).read_bytes()).hexdigest() for name in "12"]
    monkeypatch.setattr(public, "FIGSHARE", url)
    monkeypatch.setattr(
        public, "FIGSHARE_FILES", {"a.zip": (1, sums[0]), "cvind.mat": (2, sums[0])}
    )
    with pytest.raises(UserError, match="MD5"):
        public.fetch_public("ds1")
    public.FIGSHARE_FILES["cvind.mat"] = 2, sums[1]
    rows = read(public.fetch_public("ds1")).rows
    assert requests.count("/1") == 1
    assert rows["fold"].tolist() == [str(n % 5 + 1) for n in range(1, 12)]
    assert rows.loc[9, ["path", "label", "patient"]].tolist() == ["10.mat", "glioma", "005"]

    by_hand = tmp_path / "download"
    by_hand.mkdir()
    shutil.copy(folder / "1", by_hand / "a.zip")
    shutil.copy(folder / "2", by_hand / "cvind.mat")
    assert read(shutil.make_archive(by_hand, "zip", by_hand)).rows["fold"].equals(rows["fold"])


@pytest.fixture
def kaggle_at(tmp_path, monkeypatch):
    monkeypatch.setenv("KAGGLEHUB_CACHE", str(tmp_path / "kaggle"))
    return lambda url: monkeypatch.setitem(kaggle_env._env_to_endpoint, kaggle_env.get_env(), url)


def test_kaggle_download_and_its_failure(tmp_path, web, kaggle_at):
    folder, url, _ = web
    kaggle_at(url)
    with pytest.raises(UserError, match=r"(?s)--config.data.path.*demo"):
        public.fetch_public("ds3")
    put_images(tmp_path / "set", LAYOUTS["published"])
    endpoint = folder / "v1/datasets.DatasetApiService/DownloadDataset"
    endpoint.parent.mkdir(parents=True)
    shutil.move(shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set"), endpoint)
    assert read(public.fetch_public("ds3")).rows["path"].tolist() == list(LAYOUTS["published"])


def test_kaggles_sets_are_pinned_to_a_version():
    handles = [each.kaggle_handle for each in public.PUBLIC_SETS.values() if each.kaggle_handle]
    assert all(parse_dataset_handle(handle).is_versioned() for handle in handles)


def test_a_download_of_another_size_is_noted(phantoms, monkeypatch):
    monkeypatch.setattr(downloads, "from_kaggle", lambda _: phantoms)
    notes = find_data(tiny_settings("", data__name="ds2"), []).notes
    assert f"ds2 should have 3,264 images, but {phantoms} holds 128." in notes


def test_a_silent_kaggle_is_given_up_on(kaggle_at, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUTS", 0.1)
    monkeypatch.setattr(downloads, "FIRST_WAIT_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        kaggle_at(f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(UserError, match="timed out"):
            public.fetch_public("ds3")
