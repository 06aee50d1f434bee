"""Zip archives, unpacked once into the cache."""

import contextlib
import shutil
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from bt_jax import identity, store
from bt_jax.errors import UserError, first_line

MAX_UNPACKED_BYTES = 64 * 2**30
MAX_MEMBERS = 1_000_000
UTF8_FLAG = 0x800


def member_path(archive: Path, member: zipfile.ZipInfo) -> Path:
    name = member.filename
    if not member.flag_bits & UTF8_FLAG:
        with contextlib.suppress(UnicodeError):  # macOS writes UTF-8 names without the flag
            name = name.encode("cp437").decode()
    path = PureWindowsPath(name)  # this knows both kinds of slash
    if path.anchor or ".." in path.parts:
        raise UserError(f"{archive} holds {name!r}, which would land outside its folder.")
    return Path(*path.parts)


def extract(path: Path, folder: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        # `zipfile` never reads past a member's declared size, so these figures can be trusted.
        size = sum(member.file_size for member in members)
        if size > MAX_UNPACKED_BYTES or len(members) > MAX_MEMBERS:
            raise UserError(
                f"{path} unpacks to {size / 2**30:.0f} GiB in {len(members):,} files, past the "
                f"limit of {MAX_UNPACKED_BYTES >> 30} GiB or {MAX_MEMBERS:,} files."
            )
        if size > shutil.disk_usage(folder).free:
            raise UserError(
                f"{path} does not fit in {folder}. Point BT_JAX_CACHE at a larger disk."
            )
        targets = [folder / member_path(path, member) for member in members]
        if len(set(targets)) < len(targets):
            raise UserError(f"{path} holds two files of one name. Pack it again without one.")
        for member, target in zip(members, targets, strict=True):
            target.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as packed, target.open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)


def unpack(archives: Sequence[Path], loose_files: Sequence[Path] = ()) -> Path:
    """A folder with the contents of all the archives, and copies of the loose files."""
    sources = *archives, *loose_files
    checksums = list(map(store.file_digest, sources))

    def fill(folder: Path) -> None:
        for path in archives:
            try:
                extract(path, folder)
            except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
                raise UserError(f"Cannot unpack {path}: {first_line(error)}") from error
        for path in loose_files:
            shutil.copyfile(path, folder / path.name)
        if list(map(store.file_digest, sources)) != checksums:
            shutil.rmtree(folder)
            raise UserError(f"{archives[0]} changed while it was being unpacked. Start again.")

    return store.stored("unpacked", [checksums, identity.of_code(unpack).digest], fill)
