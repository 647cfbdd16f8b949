"""What the site takes from Pyodide's distribution, from a stand-in for it on loopback, and where it may be built."""

import hashlib
import json

import pytest

from lite import packages
from lite.__main__ import build
from tests.site.pages import serve

NEEDS = {"matplotlib": ["numpy", "python_dateutil"], "numpy": [], "python-dateutil": ["six"], "six": [], "scipy": []}


@pytest.fixture
def distribution(tmp_path):
    """Its lock and its address. The files are in `tmp_path`, beside an empty folder `wheels`."""
    entries = {}
    for name, needs in NEEDS.items():
        file = tmp_path / f"{name.replace('-', '_')}-1.0-py3-none-any.whl"
        file.write_text(name)
        entries[name] = {"file_name": file.name, "sha256": hashlib.sha256(name.encode()).hexdigest(), "depends": needs}
    (tmp_path / "wheels").mkdir()
    with serve(tmp_path) as url:
        yield {"info": {}, "packages": entries}, url.rstrip("/")


def test_matplotlib_comes_with_all_that_it_needs_and_the_site_holds_them_itself(tmp_path, distribution):
    lock, url = distribution
    packages.fetch_matplotlib(lock, tmp_path / "wheels", url)
    assert packages.write_lock(lock, tmp_path / "wheels", tmp_path) == ["matplotlib", "numpy", "python-dateutil", "six"]
    for name, entry in json.loads((tmp_path / "pyodide-lock.json").read_text())["packages"].items():
        assert (tmp_path / entry["file_name"]).read_text() == name
        assert entry["sha256"] == lock["packages"][name]["sha256"]


@pytest.mark.parametrize(
    ("harm", "message"), [(lambda file: file.write_text("other"), "checksum"), (lambda file: file.unlink(), "--no-mat")]
)
def test_a_changed_or_missing_wheel_ends_the_build(tmp_path, distribution, harm, message):
    lock, url = distribution
    harm(tmp_path / lock["packages"]["six"]["file_name"])
    with pytest.raises(SystemExit, match=message):
        packages.fetch_matplotlib(lock, tmp_path / "wheels", url)


def test_a_folder_of_other_files_is_not_replaced(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(SystemExit, match="no site to replace"):
        build(tmp_path, matplotlib=False)
    assert (tmp_path / "thesis.tex").read_text() == "mine"
