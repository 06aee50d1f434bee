"""Files from the web, checked against their checksums and cached."""

from pathlib import Path

from bt_jax import store
from bt_jax.errors import UserError, first_line

SILENCE_SECONDS = 10  # a server that says nothing for this long counts as unreachable


def download(url: str, checksum: str, name: str = "") -> Path:
    """The local copy of `url`. `checksum` is "md5:..." or "sha256:..."."""
    name = name or url.rpartition("/")[2]

    def fetch(folder: Path) -> None:
        import pooch

        pooch.get_logger().setLevel("WARNING")
        downloader = pooch.HTTPDownloader(progressbar=True, timeout=SILENCE_SECONDS)
        try:
            pooch.retrieve(url, checksum, name, folder, downloader=downloader)
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot download {url}: {first_line(error)}") from error

    return store.stored("downloads", [checksum, name], fetch) / name
