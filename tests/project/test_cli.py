"""`tekit lab` and `tekit doctor`."""

import json
import os
import re
import subprocess
import sys
import time
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import nbformat
import psutil
import pytest

import tekit
from tekit import cli


def test_a_copy_gets_what_it_lacks_and_keeps_what_it_has(tmp_path):
    source, folder = tmp_path / "course", tmp_path / "mine"
    for name in "a.ipynb", "b.ipynb", "c.ipynb", "data/d.toml", ".ipynb_checkpoints/a.ipynb":
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_text(name)
        (source / name).chmod(0o444)
    copied, _ = cli.copy_missing(source, folder)
    assert sorted(path for path in folder.rglob("*") if path.is_file()) == copied and len(copied) == 4
    assert all(path.stat().st_mode & 0o200 for path in copied)
    (folder / "a.ipynb").write_text("my answers")
    (folder / "b.ipynb").unlink()
    assert cli.copy_missing(source, folder) == ([folder / "b.ipynb"], [folder / "a.ipynb"])
    assert (folder / "a.ipynb").read_text() == "my answers"


def listening(process):
    """Jupyter prints its address a moment before it listens."""
    for _ in range(600):
        if found := [each.laddr for each in process.net_connections() if each.status == "LISTEN"]:
            return found
        time.sleep(0.1)


@pytest.mark.parametrize("options", [[], ["--allow-root", "--ip", "127.0.0.1"]])
def test_the_lab_serves_a_trusted_copy_on_loopback_behind_a_token(tmp_path, options):
    (tmp_path / "course").mkdir()
    shown = nbformat.v4.new_output("display_data", {"text/html": "<style></style>"})
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("1", outputs=[shown])])
    nbformat.write(notebook, tmp_path / "course" / cli.INDEX)
    start = "import pathlib; from tekit import cli; cli.course = lambda: pathlib.Path('course'); cli.main()"
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("JUPYTER", "XDG"))}
    with subprocess.Popen(
        [sys.executable, "-c", start, "lab", "--no-browser", "--port", "0", *options],
        cwd=tmp_path,
        env=environment | {"HOME": str(tmp_path), "USERPROFILE": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as server:
        try:
            found = (re.search(r"http://127.0.0.1:\d+(/\S*)\?token=(\w{32,})", line) for line in server.stdout)
            page, token = next(filter(None, found)).groups()
            assert page == f"/lab/tree/{cli.INDEX}"
            ((host, port),) = listening(psutil.Process(server.pid))
            assert host == "127.0.0.1"
            fetch, address = build_opener(ProxyHandler({})).open, f"http://{host}:{port}/api/contents/{cli.INDEX}"
            with pytest.raises(HTTPError, match="403"):
                fetch(address)
            assert json.load(fetch(f"{address}?token={token}"))["content"]["cells"][0]["metadata"]["trusted"]
            assert (tmp_path / "tekit-notebooks" / cli.INDEX).is_file()
        finally:
            server.terminate()


@pytest.mark.parametrize(
    ("words", "passed"),
    [
        ("--ip localhost -y mine", "--ip=localhost -y"),
        ("--no-browser mine --ServerApp.ip localhost", "--no-browser --ServerApp.ip=localhost"),
        ("mine --ServerApp.ip=localhost --port=0", "--ServerApp.ip=localhost --port=0"),
    ],
)
def test_jupyters_options_reach_it_in_place_of_the_defaults(words, passed, tmp_path, monkeypatch):
    launched = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JUPYTER_PREFER_ENV_PATH", "1")
    monkeypatch.setattr(cli, "course", lambda: tmp_path / "empty")
    monkeypatch.setattr("jupyterlab.labapp.LabApp.launch_instance", launched.extend)
    assert cli.main(["lab", *words.split()]) == 0
    assert launched[0] == f"--ServerApp.root_dir={tmp_path / 'mine'}"
    assert launched[-2:] == passed.split() and "--ServerApp.ip=127.0.0.1" not in launched


def test_a_folder_that_cannot_be_made_is_explained(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("JUPYTER_PREFER_ENV_PATH", "1")
    (tmp_path / "file").touch()
    assert cli.main(["lab", str(tmp_path / "file" / "notebooks")]) == 1
    assert "tekit lab FOLDER" in capsys.readouterr().err


def test_a_missing_jupyterlab_is_explained(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "jupyterlab", None)
    assert cli.main(["lab", str(tmp_path)]) == 1
    assert "pip install jupyterlab" in capsys.readouterr().err


@pytest.mark.parametrize("words", [[], ["fly"], ["doctor", "--port=1"], ["lab", "here", "there"], ["lab", "--fly"]])
def test_a_wrong_command_line_shows_the_usage(words, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(words)
    assert "usage" in capsys.readouterr().err


def test_the_doctor_reports_a_sound_machine(capsys):
    assert cli.main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert "vector registers" in report and f"threads: {tekit.get_num_threads()}" in report
    assert tekit.opencl.device().name in report and report.count("builds and runs") == 2


def test_the_doctor_says_how_to_get_opencl(capsys, monkeypatch):
    monkeypatch.setattr("tekit.backends.opencl.hardware._found", lambda: ((), ()))
    assert cli.main(["doctor"]) == 0
    assert ".[opencl]" in capsys.readouterr().out


def test_the_doctor_goes_on_past_a_broken_part(capsys, monkeypatch):
    monkeypatch.setattr("tekit.backends.cpu.host", lambda: 1 / 0)
    assert cli.main(["doctor"]) == 1
    assert re.search(r"CPU +PROBLEM: ZeroDivisionError.*\nOpenCL", capsys.readouterr().out)
