"""What the command does with real terminals, pipes and signals."""

import contextlib
import os
import pty
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import DIGITS

KCC = [sys.executable, "-m", "kcc", str(DIGITS)]
SLOW_PASS = "import time, kcc\nkcc.graph_pass('slow')(lambda graph: time.sleep(1.5))\n"
STALLED_WRITER = """
import sys, time, kcc

@kcc.target("stalled", suffix=sys.argv[-1].removeprefix("out"))
class Stalled(kcc.Target):
    def why_illegal(self, node):
        return None

    def emit(self, graph):
        def write(destination):
            with destination.open("part" if sys.argv[-1] == "out" else "") as file:
                file.write(b"half")
            print("writing", flush=True)
            for _ in range(600):  # a signal that comes just before a sleep would wait for its end
                time.sleep(0.1)

        return kcc.Program([], [], write)
"""


def heed_signals():
    """The tests themselves may be running in the background, or under nohup."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def on_a_terminal(*words, **environment):
    master, slave = pty.openpty()
    env = {key: value for key, value in os.environ.items() if key != "NO_COLOR"}
    with subprocess.Popen(
        [*KCC, *words], stdout=slave, stderr=slave, env=env | {"TERM": "xterm"} | environment
    ):
        os.close(slave)
        shown = b""
        with contextlib.suppress(OSError):  # Linux ends a terminal with EIO
            while chunk := os.read(master, 4096):
                shown += chunk
    os.close(master)
    return shown.decode()


def test_progress_shows_on_a_terminal_and_not_in_a_pipe():
    Path("slow.py").write_text(SLOW_PASS)
    words = ("--plugin", "slow.py", "--passes", "slow", "--target", "barracuda")
    assert ": slow" in on_a_terminal(*words)
    piped = subprocess.run([*KCC, *words], capture_output=True, check=True).stderr
    assert b"slow" not in piped
    assert b"\x1b" not in piped


def test_rich_is_not_imported_with_nothing_to_draw():
    for words, environment in ((["-q"], {}), ([], {"TERM": "dumb"})):
        imported = on_a_terminal(
            "--target", "barracuda", *words, PYTHONPROFILEIMPORTTIME="1", **environment
        )
        assert "kcc.cli.console" in imported
        assert " rich" not in imported


def test_colour_gives_way_to_no_color():
    assert "\x1b[31m" in on_a_terminal("--target", "nothing")
    assert "\x1b[31m" not in on_a_terminal("--target", "nothing", NO_COLOR="1")


def test_a_dump_whose_reader_has_left_ends_quietly_and_the_compile_goes_on():
    reading, writing = os.pipe()
    os.close(reading)
    command = [*KCC, "--dump-after=all", "--target", "barracuda", "-q"]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, check=False)
    os.close(writing)
    assert (done.returncode, done.stderr, os.listdir()) == (0, b"", ["digits.nn"])


@pytest.mark.parametrize("flag", ["--print-supported-ops", "--stateful", "--verbose"])
def test_the_file_is_written_when_nobody_reads_either_stream(flag):
    reading, writing = os.pipe()
    os.close(reading)
    command = [*KCC, flag, "--target", "barracuda"]
    done = subprocess.run(command, stdout=writing, stderr=writing, check=False)
    os.close(writing)
    assert (done.returncode, os.listdir()) == (0, ["digits.nn"])


@pytest.mark.parametrize("output", ["out.bin", "out"])
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_during_a_write_leaves_the_old_output_whole(how, output):
    Path("stalled.py").write_text(STALLED_WRITER)
    old = Path("out/part" if output == "out" else output)
    old.parent.mkdir(exist_ok=True)
    old.write_text("old")
    with subprocess.Popen(
        [*KCC, "--plugin", "stalled.py", "--target", "stalled", "-o", output],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=heed_signals,
    ) as process:
        assert process.stdout.readline() == b"writing\n"
        process.send_signal(how)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode != 0
    assert old.read_text() == "old"
    if how != signal.SIGKILL:
        assert process.returncode == 128 + how
        assert not list(Path().rglob(".kcc-*"))


def test_a_terminal_that_closes_during_a_write_leaves_nothing():
    Path("stalled.py").write_text(STALLED_WRITER)
    master, slave = pty.openpty()
    with subprocess.Popen(
        [*KCC, "--plugin", "stalled.py", "--target", "stalled", "-o", "out"],
        env=os.environ | {"TERM": "xterm", "PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: (heed_signals(), os.login_tty(slave)),
    ) as process:
        os.close(slave)
        shown = b""
        while b"writing out" not in shown or b"writing\r" not in shown:
            shown += os.read(master, 4096)
        os.close(master)
    assert (process.returncode, os.listdir()) == (128 + signal.SIGHUP, ["stalled.py"])


def test_a_hangup_is_ignored_under_nohup():
    Path("hang_up.py").write_text("import signal\nsignal.raise_signal(signal.SIGHUP)\n")
    subprocess.run(
        [*KCC, "--plugin", "hang_up.py", "--target", "barracuda"],
        check=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN),
    )
    assert Path("digits.nn").exists()


def test_a_full_disk_is_explained_and_changes_nothing():
    Path("digits.nn").write_text("old")
    done = subprocess.run(
        [*KCC, "--target", "barracuda"],
        capture_output=True,
        text=True,
        check=False,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert done.returncode == 1
    assert "cannot write digits.nn" in done.stderr
    assert "free some space" in done.stderr
    assert (os.listdir(), Path("digits.nn").read_text()) == (["digits.nn"], "old")
