"""Opening a source's files, packed or not. A file in a zip archive has the path `claims.zip/file.csv`."""

import codecs
import csv
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, TYPE_CHECKING, Any, Literal

import pyarrow as pa
from upath import UPath

from stablerisk.shared.errors import InputError

if TYPE_CHECKING:
    from pandas.io.sas.sas7bdat import SAS7BDATReader

Storage = Literal["csv", "parquet", "sas", "delta"]
_COMPRESSION = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}
_TEXT_FILE = re.compile(r"\.(csv|tsv|psv|tab|txt)(\.gz|\.bz2|\.xz)?$")
_DAMAGE = (OSError, EOFError, pa.ArrowException, csv.Error, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


def storage_of(path: UPath) -> Storage | None:
    name = path.name.lower()
    if _TEXT_FILE.search(name):
        return "csv"
    if name.endswith(".sas7bdat"):
        return "sas"
    return "delta" if path.is_dir() else "parquet" if name.endswith((".parquet", ".pq")) else None


def archive_of(path: UPath) -> UPath | None:
    if ".zip/" not in path.path.lower():
        return None
    return next((folder for folder in path.parents if folder.suffix.lower() == ".zip" and folder.is_file()), None)


def is_packed(path: UPath) -> bool:
    return path.suffix.lower() in _COMPRESSION or archive_of(path) is not None


@contextmanager
def faults_named(name: str, encoding: str = "utf-8") -> Iterator[None]:
    """The libraries' own messages may quote a cell, so only the kind of fault is passed on."""
    try:
        yield
    except UnicodeError:
        raise InputError(f"{name} is not {encoding} text. Set source.encoding, for example to windows-1252.") from None
    except PermissionError:
        raise InputError(f"{name} cannot be read: permission is denied.") from None
    except _DAMAGE as error:
        raise InputError(f"{name} is truncated or corrupt ({type(error).__name__}).") from None


@contextmanager
def open_bytes(path: UPath) -> Iterator[IO[bytes]]:
    from fsspec.compression import compr

    with ExitStack() as stack:
        file: Any
        if archive := archive_of(path):
            members = stack.enter_context(zipfile.ZipFile(stack.enter_context(archive.open("rb"))))
            try:
                file = stack.enter_context(members.open(path.path[len(archive.path) + 1 :]))
            except RuntimeError:
                raise InputError(f"{archive.name} has a password or an unusual compression. Unpack it.") from None
        else:
            file = stack.enter_context(path.open("rb"))
        if compression := _COMPRESSION.get(path.suffix.lower()):
            file = stack.enter_context(compr[compression](file, mode="rb"))
        yield file


@contextmanager
def open_sas(path: UPath, name: str) -> Iterator["SAS7BDATReader"]:
    """Text comes as bytes, and dates as numbers."""
    from pandas.io.sas.sas7bdat import SAS7BDATReader

    with open_bytes(path) as file:
        try:
            yield SAS7BDATReader(file, convert_dates=False, convert_text=False)
        except (ValueError, AssertionError, IndexError, AttributeError):
            raise InputError(f"{name} is truncated or corrupt.") from None


def codec_name(encoding: str) -> str:
    try:
        "".encode(encoding)
    except LookupError:
        raise InputError(f"source.encoding '{encoding}' is not an encoding.") from None
    return codecs.lookup(encoding).name.removesuffix("-sig")
