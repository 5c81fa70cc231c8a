"""Models behind a URL. Each file is downloaded once, through fsspec, to a temporary file."""

from __future__ import annotations

import contextlib
import posixpath
import re
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, urlsplit

from kcc.compiler import limits
from kcc.compiler.errors import InputError, KccError
from kcc.compiler.keras.containers import sniff
from kcc.compiler.keras.containers.blob import Blob, bad_file
from kcc.compiler.keras.containers.contents import Contents
from kcc.compiler.keras.containers.folders import Folder
from kcc.compiler.keras.containers.formats import read_file, read_folder

_SILENCE_SECONDS = 60
_ILLEGAL = re.compile(r"[^!-~]|%(?![0-9A-Fa-f]{2})")


def read_remote(url: str) -> tuple[str, Contents]:
    """The URL without its secrets, and what is there."""
    label = _public(url)
    with _failure_reported(url), _filesystem(url) as filesystem:
        server = _Server(filesystem)
        try:
            contents = _read(server, url)
        except KccError as error:
            if not server.denials(url):
                raise
            raise InputError(f"{error}. {server.denials(url)}") from None
        if contents is None:
            if url in server.denied:
                raise _not_downloaded(url, "HTTP status 403")
            absence = "no such file, and no model folder either; check the URL"
            raise bad_file(label, f"{absence}. {server.denials(url)}".removesuffix(". "))
        if server.denials(url) and (contents.weights is None or not contents.keras_version):
            raise bad_file(label, f"a part of the model is missing. {server.denials(url)}")
        return label, contents


def _read(server: _Server, url: str) -> Contents | None:
    blob = server.download(url)
    # A web server shows a folder as a page, and an object store as an empty file.
    if blob is None or not blob.size or sniff.is_html(blob):
        if contents := read_folder(_RemoteFolder(server, url)):
            return contents
        if blob is None:
            return None
    return read_file(blob, _RemoteFolder(server, _parent(url)))


class _Server:
    """The server of a model's files.

    One that forbids listing answers 403 both for a folder and for a missing file.
    """

    def __init__(self, filesystem: Any) -> None:
        self._filesystem = filesystem
        self.denied: list[str] = []

    def download(self, url: str) -> Blob | None:
        try:
            return _download(self._filesystem, url)
        except _Forbidden:
            self.denied.append(url)
            return None

    def denials(self, model: str) -> str:
        """A sentence on the files in or beside the model that were denied, if any were."""
        names = [posixpath.basename(_public(url)) for url in self.denied if url != model]
        if not names:
            return ""
        return f"The server answered HTTP status 403 for {', '.join(names)}; check your access"


class _RemoteFolder(Folder):
    def __init__(self, server: _Server, url: str) -> None:
        self.label = _public(url)
        self._server, self._url = server, url

    def _find(self, name: str) -> Blob | None:
        base, query = _split_query(self._url)
        name = quote(name) if _is_http(base) else name
        return self._server.download(f"{base.removesuffix('/')}/{name}{query}")


def _is_http(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def _split_query(url: str) -> tuple[str, str]:
    base = re.split("[?#]", url)[0] if _is_http(url) else url
    return base, url[len(base) :]


def _parent(url: str) -> str:
    base, query = _split_query(url)
    scheme, _, path = base.partition("://")
    return f"{scheme}://{posixpath.dirname(path) or path}{query}"


def _public(url: str) -> str:
    """A password, or the signature in a query, must not reach messages and reports."""
    return re.sub("://[^/]*@", "://", url.partition("?")[0])


@contextlib.contextmanager
def _failure_reported(url: str) -> Iterator[None]:
    """Each protocol's library has exceptions of its own."""
    try:
        yield
    except KccError:
        raise
    except ImportError as error:
        raise bad_file(
            _public(url),
            f"a package is missing ({error}); URLs need `pip install 'keras-kcc[remote]'`, "
            "and also s3fs for s3:// or pyarrow for hdfs://",
        ) from error
    except Exception as error:
        status = getattr(error, "status", None)
        cause = f"HTTP status {status}" if status else str(error) or type(error).__name__
        cause = re.sub(r"\w+://\S+", lambda found: _public(found[0]), cause)
        raise _not_downloaded(url, cause) from None


def _not_downloaded(url: str, cause: str) -> InputError:
    return bad_file(
        _public(url), f"cannot be downloaded: {cause}; check the URL and your access to it"
    )


def _as_sent(url: Any) -> Any:
    """Escapes only what no URL may hold, since a signature is over the very bytes."""
    from yarl import URL

    def escaped(part: str) -> str:
        return _ILLEGAL.sub(lambda found: quote(found[0], errors="surrogateescape"), part)

    return URL.build(
        scheme=url.scheme,
        authority=URL(f"{url.scheme}://{url.raw_authority}").raw_authority,
        path=escaped(url.raw_path),
        query_string=escaped(url.raw_query_string),
        encoded=True,
    )


@contextlib.contextmanager
def _filesystem(url: str) -> Iterator[Any]:
    import fsspec

    if not _is_http(url):
        yield fsspec.core.url_to_fs(url)[0]
        return
    import aiohttp
    from fsspec.asyn import sync

    class Request(aiohttp.ClientRequest):
        """Made for the first URL and for each redirect."""

        def __init__(self, method: str, url: Any, **keywords: Any) -> None:
            super().__init__(method, _as_sent(url), **keywords)

    # aiohttp's own limit is on the whole download, which a large model would outlast.
    timeout = aiohttp.ClientTimeout(sock_connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS)
    filesystem = fsspec.filesystem(urlsplit(url).scheme, skip_instance_cache=True, encoded=True)
    filesystem.client_kwargs = {
        "timeout": timeout,
        "request_class": Request,
        "requote_redirect_url": False,
        **filesystem.client_kwargs,
    }
    session = sync(filesystem.loop, filesystem.set_session)
    try:
        yield filesystem
    finally:
        sync(filesystem.loop, session.close)


def _download(filesystem: Any, url: str) -> Blob | None:
    from fsspec.callbacks import Callback

    def check_size(size: int | None, value: int, **_: Any) -> None:
        if max(size or 0, value) > limits.MAX_DOWNLOAD_BYTES:
            raise bad_file(
                _public(url),
                f"it is past the limit of {limits.MAX_DOWNLOAD_BYTES:,} bytes for a download",
            )

    def write(path: str) -> None:
        with _failure_reported(url):
            try:
                filesystem.get_file(url, path, callback=Callback(hooks={"limit": check_size}))
            except FileNotFoundError:
                raise _Missing from None
            except Exception as error:
                if getattr(error, "status", None) == HTTPStatus.FORBIDDEN:
                    raise _Forbidden from None
                raise

    if not _is_http(url) and not _is_file(filesystem, url):
        return None
    try:
        return Blob.temporary(write, _public(url))
    except _Missing:
        return None


def _is_file(filesystem: Any, url: str) -> bool:
    """fsspec's `isfile` would hide a failure to connect or to log in."""
    try:
        return bool(filesystem.info(url)["type"] == "file")
    except FileNotFoundError:
        return False


class _Missing(KccError):
    pass


class _Forbidden(KccError):
    pass
