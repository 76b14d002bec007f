"""ZIP archives: NumPy's NPZ, read without unpickling anything, and what is not NPZ."""

import zipfile
import zlib
from collections.abc import Mapping
from io import BytesIO
from tokenize import TokenError

import numpy as np

from pbverify.errors import InputError

_MAX_UNPACKED_BYTES = 2**32


def pack(arrays: Mapping[str, np.ndarray]) -> bytes:
    """The same arrays always give the same bytes."""
    buffer = BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)
    return buffer.getvalue()


def is_workbook(raw: bytes, source: object) -> bool:
    """Whether the archive is a workbook of Excel or OpenDocument."""
    try:
        members = zipfile.ZipFile(BytesIO(raw)).infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise InputError(f"cannot read {source}: {error}. Copy or download it again.") from None
    _check_unpacked_size(members, source)
    return any(member.filename.startswith(("xl/", "content.xml")) for member in members)


def _check_unpacked_size(members: list[zipfile.ZipInfo], source: object) -> None:
    if sum(member.file_size for member in members) > _MAX_UNPACKED_BYTES:
        raise InputError(
            f"{source} unpacks to more than {_MAX_UNPACKED_BYTES:,} bytes, which is the limit. "
            "Keep a random sample of its rows."
        )


def unpack(raw: bytes, source: object) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(BytesIO(raw)) as archive:
            members = archive.infolist()
            if not all(member.filename.endswith(".npy") for member in members):
                raise InputError(f"{source} is a ZIP archive, not a table. Unpack it first.")
            _check_unpacked_size(members, source)
            return {
                member.filename.removesuffix(".npy"): np.lib.format.read_array(
                    archive.open(member), allow_pickle=False
                )
                for member in members
            }
    except InputError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        MemoryError,
        OSError,
        RuntimeError,
        SyntaxError,
        TokenError,
        ValueError,
    ) as error:
        raise InputError(
            f"cannot read {source} as NPZ: {error}. Save it again with numpy.savez, from arrays of "
            "numbers or text; pickled objects are never loaded."
        ) from None
