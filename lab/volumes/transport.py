"""Getting a zarr store's bytes whole, from a disk or over HTTP and S3.

Only a 404 means that a chunk is absent. Any other fault of a server is retried, and then reported.
"""

import asyncio
import base64
import os
import shutil
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import zarr
from zarr.abc.store import ByteRequest
from zarr.core.buffer import Buffer, BufferPrototype, default_buffer_prototype
from zarr.storage import ObjectStore, StorePath, WrapperStore

from ..errors import InputError
from ..io.identity import digest
from .stored import Url, cut_off

RETRY_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 16)
"""The waits between the attempts at one request. Together they stay under the minute after which a worker has hung."""
MAX_CACHE_BYTES = 32 * 2**30

_RETRIES_AT_FIRST = 5  # before a job has begun, a mistyped address is likelier than a passing fault
_USUAL_ARRAYS = (*map(str, range(10)), "probabilities")
_MOST_REQUESTS = 16  # at once, to one store from one worker
_SMALLEST_FILE = 4096  # on disk


class _BloscStore(WrapperStore[Any]):
    """Blosc trusts the length in a chunk's header, and decodes one that is cut off to wrong values with no error."""

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        found: Buffer | None = await self._store.get(key, prototype, byte_range)
        is_chunk = key[-1].isdigit() and byte_range is None
        if found is not None and is_chunk and len(found) < max(16, int.from_bytes(found[12:16].to_bytes(), "little")):
            raise cut_off(f"in chunk {key}")
        return found


def checking_lengths(array: "zarr.Array[Any]") -> "zarr.Array[Any]":
    """The same array, which refuses a chunk that is cut off even if its codec would not."""
    if array.shards or not array.compressors or "blosc" not in type(array.compressors[-1]).__name__.lower():
        return array
    return zarr.Array(zarr.AsyncArray(array.metadata, StorePath(_BloscStore(array.store), array.path)))


class RemoteStore(WrapperStore[ObjectStore[Any]]):
    """Reads through the folder `url.cache`, where there is one, so that overlapping blocks download a chunk once."""

    def __init__(self, url: Url) -> None:
        super().__init__(ObjectStore(_client(url.address, url.login), read_only=True))
        self.url = url
        self._may_be_nested: set[str] = set()
        self._requests = asyncio.Semaphore(_MOST_REQUESTS)

    def _with_store(self, store: object) -> "RemoteStore":
        return self

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        found = await self._cached(key, prototype, byte_range)
        folder, _, name = key.rpartition("/")
        if name == ".zarray" and found is not None and b"dimension_separator" not in found.to_bytes():
            self._may_be_nested.add(folder)  # older stores keep their chunks in nested folders without saying so
        if found is None and folder in self._may_be_nested and name[0].isdigit():
            return await self._cached(f"{folder}/{name.replace('.', '/')}".lstrip("/"), prototype, byte_range)
        return found

    async def _cached(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None) -> Buffer | None:
        path = self.url.cache / digest(self.url.address, key, repr(byte_range)) if self.url.cache else None
        if path:
            with suppress(OSError):
                content = path.read_bytes()
                return prototype.buffer.from_bytes(content) if content else None  # an empty file marks a 404
        found = await self._download(key, prototype, byte_range)
        if path and (found is None or len(found)):
            with suppress(OSError):  # the cache only saves time
                draft = path.with_name(uuid.uuid4().hex)
                draft.write_bytes(b"" if found is None else found.as_numpy_array().data)
                draft.replace(path)
        return found

    async def _download(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None) -> Buffer | None:
        from obstore.exceptions import PermissionDeniedError, UnauthenticatedError

        # obstore's own retries are off, because they do not cover a connection that drops within the body.
        waits = list(RETRY_SECONDS if self.url.cache else RETRY_SECONDS[:_RETRIES_AT_FIRST])
        while True:
            try:
                async with self._requests:
                    return await self._store.get(key, prototype, byte_range)
            except (PermissionDeniedError, UnauthenticatedError):
                hint = "; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or unset them" if self.url.is_s3 else ""
                raise InputError(f"the server denies access to {key}{hint}") from None
            except Exception as error:  # obstore raises several unrelated types
                if not waits:
                    raise InputError(f"could not download {key}: {_cause(error)}") from None
            await asyncio.sleep(waits.pop(0))

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        """HTTP cannot list, so a group that does not name its arrays is asked for the usual ones."""
        keys = [
            (name, f"{prefix}/{name}/{file}".lstrip("/")) for name in _USUAL_ARRAYS for file in (".zarray", "zarr.json")
        ]
        found = await asyncio.gather(*(self.get(key, default_buffer_prototype()) for _, key in keys))
        for (name, _), metadata in zip(keys, found, strict=True):
            if metadata is not None:
                yield name


def list_keys(folder: Url) -> Iterator[str]:
    """The names of the objects under a folder on S3."""
    import obstore

    try:
        for page in obstore.list(_client(folder.address, "", retries=len(RETRY_SECONDS)), chunk_size=1000):
            yield from (entry["path"] for entry in page)
    except Exception as error:
        raise InputError(f"could not list its chunks: {_cause(error)}") from None


def trim_cache(folder: Path) -> None:
    """Delete the oldest downloads, down to `MAX_CACHE_BYTES` or to a quarter of the room that they could take."""
    files = []
    with os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):  # a draft that was renamed meanwhile
                files.append((entry.stat().st_mtime_ns, max(entry.stat().st_size, _SMALLEST_FILE), entry.name))
    total = sum(size for _, size, _ in files)
    limit = min(MAX_CACHE_BYTES, (total + shutil.disk_usage(folder).free) // 4)
    for _, size, name in sorted(files):
        if total <= limit:
            break
        (folder / name).unlink(missing_ok=True)
        total -= size


def _client(address: str, login: str, retries: int = 0) -> Any:
    """One for each process, which keeps its connections open. It takes its settings for S3 from the environment."""
    settings = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
    return _open_client(address, login, retries, settings)


@cache
def _open_client(address: str, login: str, retries: int, settings: frozenset[tuple[str, str]]) -> Any:
    from obstore.store import HTTPStore, S3Store

    options: Any = {"connect_timeout": "10s", "read_timeout": "20s", "timeout": "1h"}
    retry: Any = {"max_retries": retries}
    if urlsplit(address).scheme == "s3":
        # Without keys, and unless told not to sign, obstore would ask a cloud's metadata address for some.
        anonymous = not all(map(dict(settings).get, ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")))
        options["allow_http"] = True  # for an AWS_ENDPOINT_URL that says so
        return S3Store.from_url(address, skip_signature=anonymous, client_options=options, retry_config=retry)
    if login:
        options["default_headers"] = {"Authorization": f"Basic {base64.b64encode(unquote(login).encode()).decode()}"}
    options["allow_http"] = address.startswith("http:")
    return HTTPStore.from_url(address, client_options=options, retry_config=retry)


def _cause(error: Exception) -> str:
    """The end of the first line of obstore's message, which goes on with a dump of its Rust structures."""
    return str(error).partition("\n")[0].rpartition(" - ")[2][:200].strip(": ") or type(error).__name__
