"""The one entry to every kind of data set."""

from bt_jax.data.layouts.companions import with_masks
from bt_jax.data.layouts.local import list_path
from bt_jax.data.listing import Listing
from bt_jax.errors import UserError
from bt_jax.settings import DataSettings


def list_source(source: str, settings: DataSettings = DataSettings()) -> Listing:  # noqa: B008
    """The files of a folder, a zip archive, a label table or `tfds:NAME`."""
    if source.startswith("tfds:"):
        from bt_jax.data.tfds import list_tfds  # slow to import

        listing = list_tfds(source.removeprefix("tfds:"))
    else:
        listing = with_masks(list_path(source, settings))
    if not listing.entries:
        raise UserError(f"{source} holds no images.")
    return listing
