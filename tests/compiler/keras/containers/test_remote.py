"""Against a real HTTP server on loopback, and fsspec's in-memory filesystem as an object store."""

import gc
import os
import sys
import tempfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest

from kcc.compiler import limits
from kcc.compiler.keras.containers.read import read_model
from support import containers as c


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # keeps a connection open until the client closes it

    def do_GET(self):
        self.server.requests.append(self.path)
        is_file = os.path.isfile(self.translate_path(self.path))
        if self.path.startswith("/forbidden") or (self.server.hides and not is_file):
            self.send_error(403)
        elif self.path == "/moved":
            self.send_response(302)
            self.send_header("Location", self.server.location)
            self.send_header("Content-Length", "0")
            self.end_headers()
        elif self.path.startswith("/cut"):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\nabc")
            self.close_connection = True
        else:
            super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, tmp_path_factory, monkeypatch):
    """Serves `tmp_path`, and afterwards checks that no connection or download is left."""
    scratch = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    before = set(threading.enumerate())
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        server.hides = False  # as a bucket does that may be read but not listed
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
    for thread in set(threading.enumerate()) - before:
        if "process_request" in thread.name:
            thread.join(10)
            assert not thread.is_alive()
    gc.collect()
    assert not os.listdir(scratch)


@pytest.mark.parametrize("form", c.FORMS)
def test_every_form_over_http(form, server, tmp_path):
    model = read_model(*(f"{server.url}/{path.name}" for path in c.FORMS[form](tmp_path / "m")))
    c.assert_is_the_model(model)
    assert (model.source, model.files) == (f"{server.url}/m", ())
    assert len(server.requests) == len(set(server.requests))


def test_a_saved_model_over_http(server, tmp_path):
    local = read_model(c.saved_model(tmp_path / "m"))
    assert c.values_in(read_model(f"{server.url}/m/")) == c.values_in(local)


@pytest.mark.parametrize("form", c.FORMS)
def test_every_form_in_an_object_store(form, tmp_path):
    paths, store = c.FORMS[form](tmp_path / "m"), fsspec.filesystem("memory")
    store.put(f"{tmp_path}/", "/bucket", recursive=True)
    try:
        model = read_model(*(f"memory://bucket/{path.name}" for path in paths))
    finally:
        store.rm("/bucket", recursive=True)
    c.assert_is_the_model(model)


def test_a_file_url_is_a_local_file(tmp_path):
    path = c.whole_h5(tmp_path / "my model")
    assert read_model(path.as_uri()).files == (str(path),)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("absent", "no such file"),
        ("forbidden", "HTTP status 403"),
        ("cut", "cannot be downloaded"),
        ("page", "HTML page"),
    ],
)
def test_failures_keep_secrets(name, words, server, tmp_path):
    (tmp_path / "page").write_text("<html>")
    message = c.refusal(f"{server.url.replace('//', '//me:secret@')}/{name}?signature=secret")
    assert message.startswith(f"{server.url}/{name}: ")
    assert words in message
    assert "secret" not in message


def test_a_signed_url_is_sent_and_not_shown(server, tmp_path):
    c.whole_h5(tmp_path / "m")
    assert read_model(f"{server.url}/m?signature=secret").source == f"{server.url}/m"
    assert server.requests == ["/m?signature=secret"]


SIGNED = "/a%3Db%7e/m?Credential=k%2F2026%2fs3&Expires=12%3A00&Signature=a%2Bb+c%3D&x=%7E[1]"


@pytest.mark.parametrize("redirect", [None, "absolute", "relative"])
@pytest.mark.parametrize(("given", "sent"), [(SIGNED, SIGNED), ("/a=b~/m?a b", "/a=b~/m?a%20b")])
def test_a_url_is_sent_byte_for_byte(given, sent, redirect, server, tmp_path):
    (tmp_path / "a=b~").mkdir()
    c.whole_h5(tmp_path / "a=b~/m")
    server.location = given if redirect == "relative" else server.url + given
    c.assert_is_the_model(read_model(server.url + ("/moved" if redirect else given)))
    assert server.requests[-1] == sent


def test_what_no_url_may_hold_is_escaped(server, tmp_path):
    c.whole_h5(tmp_path / "é 100%")
    c.assert_is_the_model(read_model(f"{server.url}/é 100%#top"))
    assert server.requests == ["/%C3%A9%20100%25"]


@pytest.mark.parametrize("make", [c.saved_model, c.keras_folder])
@pytest.mark.parametrize("end", ["", "/", "?token=a%2Fb"])
def test_a_folder_whose_own_url_is_forbidden(make, end, server, tmp_path):
    server.hides = True
    local = read_model(make(tmp_path / "m"))
    assert c.values_in(read_model(f"{server.url}/m{end}")) == c.values_in(local)
    assert all(request.endswith(end.strip("/")) for request in server.requests)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (c.saved_model, "variables/variables.index"),
        (c.keras_folder, "model.weights.h5"),
        (c.keras_folder, "metadata.json"),
    ],
)
def test_a_forbidden_part_is_named(make, name, server, tmp_path):
    server.hides = True
    (make(tmp_path / "m") / name).unlink()
    message = c.refusal(f"{server.url}/m?signature=secret")
    assert os.path.basename(name) in message.partition("HTTP status 403 for")[2]
    assert "secret" not in message


def test_a_shard_name_is_only_a_name(server, tmp_path):
    (tmp_path / "m").mkdir()
    c.tree_h5(tmp_path / "outside")
    c.sharded(tmp_path / "m/w", ["%2e%2e/outside"])
    assert "is missing" in c.refusal(c.text_file(tmp_path / "config"), f"{server.url}/m/w")


def test_the_limit_on_downloads(server, tmp_path, monkeypatch):
    c.whole_h5(tmp_path / "m")
    monkeypatch.setattr(limits, "MAX_DOWNLOAD_BYTES", 100)
    assert "past the limit" in c.refusal(f"{server.url}/m")


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    assert "keras-kcc[remote]" in c.refusal("memory://bucket/m")
