import errno
import itertools
import os
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import kcc
from kcc.backends.output import MANIFEST, write_output


def writer(**files):
    def write(destination):
        for name, text in files.items():
            destination.write_text(name.replace("__", "/"), text)

    return write


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST)
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


@pytest.mark.parametrize("from_inside", [False, True])
def test_a_folder_loses_only_what_kcc_wrote_there(tmp_path, monkeypatch, from_inside):
    folder = tmp_path / "new/model"
    write_output(folder, True, writer(net="1", weights__a="1", weights__b="1"))
    (folder / "notes").write_text("mine")
    (folder / "weights/backup").write_text("mine")
    monkeypatch.chdir(folder if from_inside else tmp_path)
    write_output(folder, True, writer(net="2", weights__a="2"))
    assert contents(folder) == {
        "net": "2",
        "weights/a": "2",
        "notes": "mine",
        "weights/backup": "mine",
    }
    assert os.listdir(folder.parent) == ["model"]


def test_a_file_that_kcc_did_not_write_is_not_overwritten(tmp_path):
    (tmp_path / "solver").write_text("mine")
    with pytest.raises(kcc.InputError, match="not written by kcc"):
        write_output(tmp_path, True, writer(net="1", solver="1"))
    assert contents(tmp_path) == {"solver": "mine"}


def test_a_manifest_cannot_point_outside_its_folder(tmp_path, monkeypatch):
    (tmp_path / "precious").write_text("mine")
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / MANIFEST).write_text('["../precious"]')
    monkeypatch.chdir(tmp_path / "model")
    write_output(tmp_path / "model", True, writer(net="1"))
    assert contents(tmp_path) == {"precious": "mine", "model/net": "1"}


@pytest.mark.parametrize("is_folder", [False, True])
def test_a_failed_write_leaves_nothing_not_even_its_new_folders(tmp_path, is_folder):
    def write(destination):
        destination.write_text("part", "half")
        raise kcc.UnsupportedError("no")

    with pytest.raises(kcc.UnsupportedError):
        write_output(tmp_path / "a/b/model", is_folder, write)
    assert os.listdir(tmp_path) == []


def test_a_file_is_not_replaced_by_a_folder(tmp_path):
    (tmp_path / "model").write_text("mine")
    with pytest.raises(kcc.InputError, match="folder"):
        write_output(tmp_path / "model", True, writer(net="1"))
    assert contents(tmp_path) == {"model": "mine"}


def test_a_job_at_work_in_the_folder_keeps_every_file(tmp_path, monkeypatch):
    folder = tmp_path / "model"
    write_output(folder, True, writer(net="1"))
    (folder / "logs").mkdir()
    logs = os.open(folder / "logs", os.O_RDONLY)  # as a job holds its working folder
    before, made, replace = folder.stat().st_ino, [], os.replace

    def work():
        made.append(str(len(made)))
        os.close(os.open(made[-1], os.O_CREAT, dir_fd=logs))

    monkeypatch.setattr(os, "replace", lambda *paths: (work(), replace(*paths)))
    write_output(folder, True, writer(net="2"), check=lambda _: work())
    work()
    os.close(logs)
    assert folder.stat().st_ino == before
    assert contents(folder) == {"net": "2"} | {f"logs/{name}": "" for name in made}


def test_nothing_is_written_above_a_folder_that_exists(tmp_path):
    """Its parent may be read-only, or on another disk."""
    folder, seen = tmp_path / "model", []
    folder.mkdir()
    write_output(folder, True, writer(net="1"), check=lambda _: seen.extend(os.listdir(tmp_path)))
    assert (seen, sorted(os.listdir(folder))) == (["model"], [MANIFEST, "net"])


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()])
@pytest.mark.parametrize("step", range(4))
def test_a_failure_among_the_moves_brings_the_old_files_back(
    tmp_path, monkeypatch, step, failure, has_links
):
    write_output(tmp_path, True, writer(net="1", stale="1", weights__a="1"))
    before = contents(tmp_path), (tmp_path / MANIFEST).read_text(), sorted(tmp_path.rglob("*"))
    steps, replace = itertools.count(), os.replace

    def fail_once(*paths):
        if next(steps) == step:
            raise failure
        replace(*paths)

    monkeypatch.setattr(os, "replace", fail_once)
    if not has_links:
        monkeypatch.setattr(os, "link", Mock(side_effect=PermissionError))
    with pytest.raises((kcc.InputError, KeyboardInterrupt)):
        write_output(tmp_path, True, writer(net="2", new__b="2", weights__a="2"))
    after = contents(tmp_path), (tmp_path / MANIFEST).read_text(), sorted(tmp_path.rglob("*"))
    assert after == before


def test_a_stale_file_that_the_user_changed_becomes_the_users(tmp_path):
    write_output(tmp_path, True, writer(net="1", solver="lr 1", train="1"))
    (tmp_path / "solver").write_text("lr 2")
    for _ in range(2):
        write_output(tmp_path, True, writer(net="2"))
        assert contents(tmp_path) == {"net": "2", "solver": "lr 2"}


def test_a_manifest_of_names_alone_is_understood(tmp_path):
    for name, text in {MANIFEST: '["net", "stale"]', "net": "1", "stale": "1"}.items():
        (tmp_path / name).write_text(text)
    write_output(tmp_path, True, writer(net="2"))
    assert contents(tmp_path) == {"net": "2"}


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, partial(os.symlink, "absent")])
@pytest.mark.parametrize("is_folder", [False, True])
def test_only_plain_files_are_replaced(tmp_path, make, is_folder):
    output = tmp_path if is_folder else tmp_path / "net"
    write_output(output, is_folder, writer(net="1", data="1"))
    (tmp_path / "data").unlink()
    make(tmp_path / "data")
    before = (tmp_path / "data").lstat()
    with pytest.raises(kcc.InputError, match="data: it exists and is not a plain file"):
        write_output(output, is_folder, writer(net="2", data="2"))
    assert ((tmp_path / "data").lstat(), contents(tmp_path)) == (before, {"net": "1"})


def test_nothing_behind_a_linked_subfolder_is_touched(tmp_path):
    folder = tmp_path / "model"
    write_output(folder, True, writer(weights__a="1"))
    (folder / "weights").rename(tmp_path / "kept")
    (folder / "weights").symlink_to("../kept")
    with pytest.raises(kcc.InputError, match="symbolic link"):
        write_output(folder, True, writer(weights__a="2"))
    write_output(folder, True, writer(net="2"))
    assert contents(tmp_path / "kept") == {"a": "1"}


def test_a_named_link_is_followed_and_a_hard_link_keeps_the_old_bytes(tmp_path):
    (tmp_path / "net").write_text("1")
    (tmp_path / "latest").symlink_to("net")
    os.link(tmp_path / "net", tmp_path / "backup")
    write_output(tmp_path / "latest", False, writer(net="2"))
    assert (tmp_path / "latest").is_symlink()
    assert contents(tmp_path) == {"net": "2", "latest": "2", "backup": "1"}


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
@pytest.mark.parametrize("is_folder", [False, True])
def test_a_replaced_file_keeps_its_mode_and_owners(tmp_path, is_folder, mode):
    file = tmp_path / "net"
    write_output(tmp_path if is_folder else file, is_folder, writer(net="1"))
    owners = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(file, *owners)
    os.utime(file, (0, 0))
    file.chmod(mode)
    write_output(tmp_path if is_folder else file, is_folder, writer(net="2"))
    status = file.stat()
    assert (status.st_mode & 0o777, status.st_uid, status.st_gid) == (mode, *owners)
    assert status.st_mtime > 0  # or make would build it again


def test_new_weights_beside_a_private_model_are_private(tmp_path):
    (tmp_path / "net").touch(0o600)
    write_output(tmp_path / "net", False, writer(net="2", data="2"))
    assert (tmp_path / "data").stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_written_into(tmp_path):
    os.mkfifo(tmp_path / "net")
    with open(os.open(tmp_path / "net", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with pytest.raises(kcc.InputError, match="several files"):
            write_output(tmp_path / "net", False, writer(net="1", data="1"))
        write_output(tmp_path / "net", False, writer(net="2"))
        assert reader.read() == b"2"
    assert (tmp_path / "net").is_fifo()


def test_a_device_is_written_into():
    master, slave = os.openpty()
    write_output(Path(os.ttyname(slave)), False, lambda out: out.write_text("", "shown"))
    assert os.read(master, 100) == b"shown"
    os.close(master), os.close(slave)


def test_a_scalar_port_keeps_its_rank():
    assert kcc.PortInfo("y", "float32", (), ()).from_keras(np.float32(2)).shape == ()
