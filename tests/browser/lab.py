"""A real JupyterLab under Chromium, for tests and benchmarks.

    def test_sliders(lab):
        notebook = lab.run("import tekit", "tekit.explore(...)")
        notebook.move("tile", 3)
        expect(notebook.view).to_contain_text("range(8)")

One server, one page and one kernel serve a whole run, as each takes seconds to start. Every notebook begins
with an empty namespace. An error in a cell, a widget's callback or the browser's console fails `check`.
"""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[2]
PATIENCE = 90  # seconds; only a failing test waits so long

SETTINGS = {
    "@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/notebook-extension:tracker": {"windowingMode": "none"},
    "@jupyterlab/docmanager-extension:plugin": {"autosave": False},
}

# Runs in the page. What a callback prints or raises belongs to no cell, so the kernel's messages are watched.
OPEN = """async (path) => {
    const app = window.jupyterapp;
    const panel = await app.commands.execute("docmanager:open", {path, kernel: {name: "python3"}});
    await panel.context.ready;
    await panel.sessionContext.ready;
    const kernel = panel.sessionContext.session.kernel;
    await kernel.requestExecute({code: "", silent: true}).done;
    kernel.iopubMessage.connect((_, {header, content}) => {
        if (header.msg_type === "error") window.kernelErrors.push(content.traceback.join("\\n"));
        if (header.msg_type === "stream" && content.name === "stderr") window.kernelErrors.push(content.text);
    });
    window.kernelErrors = [];
    window.panel = panel;
}"""

REPLACE = """(cells) => {
    const model = window.panel.content.model.sharedModel;
    model.deleteCellRange(0, model.cells.length);
    model.insertCells(0, cells.map((source) => ({cell_type: "code", source, metadata: {trusted: true}})));
}"""

EVALUATE = """async ([code, expression]) => {
    const kernel = window.panel.sessionContext.session.kernel;
    const request = {code, store_history: false, user_expressions: {value: expression}};
    return (await kernel.requestExecute(request).done).content;
}"""


@contextlib.contextmanager
def start_lab(scale=1):
    """JupyterLab on a loopback port of its own choosing, with a token, and settings that touch nobody's."""
    with tempfile.TemporaryDirectory() as folder, _server(Path(folder)) as url, sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), ignore_default_args=["--hide-scrollbars"]
        )
        permissions = ["clipboard-read", "clipboard-write"]
        viewport = {"width": 1280, "height": 1000}
        page = browser.new_context(viewport=viewport, device_scale_factor=scale, permissions=permissions).new_page()
        page.set_default_timeout(PATIENCE * 1000)
        expect.set_options(timeout=PATIENCE * 1000)
        yield Lab(page, url)
        browser.close()


@contextlib.contextmanager
def _server(folder):
    for name in ("config", "data", "runtime", "ipython", "work"):
        (folder / name).mkdir()
    for plugin, values in SETTINGS.items():
        path = folder / "config/lab/user-settings" / f"{plugin.replace(':', '/')}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    nbformat.write(nbformat.v4.new_notebook(), folder / "work/notebook.ipynb")
    token = secrets.token_hex(16)
    environment = os.environ | {
        f"JUPYTER_{name.upper()}_DIR": str(folder / name) for name in ("config", "data", "runtime")
    }
    environment |= {"IPYTHONDIR": str(folder / "ipython"), "JUPYTER_TOKEN": token, "PYTHONPATH": str(ROOT)}
    environment["PYDEVD_DISABLE_FILE_VALIDATION"] = "1"  # or a restarted kernel warns about its debugger
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
    command += ["--expose-app-in-browser", "--LabApp.extension_manager=readonly", "--LabApp.news_url=None"]
    command += ["--ServerApp.jpserver_extensions=jupyter_lsp=False"]
    with open(folder / "log", "w") as log:
        server = subprocess.Popen(command, cwd=folder / "work", env=environment, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + PATIENCE
        while not (ready := list((folder / "runtime").glob("jpserver-*-open.html"))):
            assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
            time.sleep(0.05)
        port = json.loads(Path(str(ready[0]).replace("-open.html", ".json")).read_text())["port"]
        yield f"http://127.0.0.1:{port}/lab?token={token}"
    finally:
        server.terminate()
        server.wait()


class Lab:
    """The page, with one notebook open in it."""

    def __init__(self, page, url):
        self.page, self.errors = page, []
        origin = url.split("/lab?")[0]
        page.goto(url)
        self._open()
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        local = (origin, "blob:", "data:")
        page.on("request", lambda sent: sent.url.startswith(local) or self.errors.append(f"fetched {sent.url}"))

    def _open(self):
        self.page.wait_for_function("window.jupyterapp")
        self.page.evaluate("window.jupyterapp.restored.then(() => {})")
        self.page.evaluate(OPEN, "notebook.ipynb")

    def run(self, *cells):
        """Replace the notebook's cells, forget its variables, and run it all."""
        self.evaluate("None", "%reset -f\nimport ipywidgets\nipywidgets.Widget.close_all()\ndel ipywidgets")
        self.page.evaluate(REPLACE, [cell.strip("\n") for cell in cells])
        self.run_again()
        return self

    def run_again(self):
        self.command("notebook:run-all-cells")
        self.check()

    def reopen(self):
        """Save the notebook and end its kernel, then load the page afresh: what a student comes back to."""
        self.page.evaluate("window.panel.context.save()")
        self.page.evaluate("window.panel.sessionContext.shutdown()")
        self.check()
        self.page.reload()
        self._open()

    def command(self, name, **args):
        """Run one of JupyterLab's commands, to its end."""
        self.page.evaluate(
            "([name, args]) => window.jupyterapp.commands.execute(name, args).then(() => {})", [name, args]
        )

    def evaluate(self, expression, code=""):
        """The repr of an expression in the notebook's kernel, after running `code` there."""
        reply = self.page.evaluate(EVALUATE, [code, f"({expression})"])
        value = reply.get("user_expressions", {}).get("value", reply)
        assert value["status"] == "ok", "\n".join(value["traceback"])
        return value["data"]["text/plain"]

    def check(self):
        """Fail if anything has gone wrong since the last check."""
        errors, self.errors = self.errors + self.page.evaluate("window.kernelErrors.splice(0)"), []
        # JupyterLab asks each new kernel for its widgets, and one that has yet to import ipywidgets complains.
        # Its debugger does too, if a kernel ends before answering.
        errors = [error for error in errors if not error.startswith(("No such comm", "Could not restore the debugger"))]
        assert not errors, "\n".join(errors)

    @property
    def explorer(self):
        """The last explorer on the page."""
        return self.page.locator(".tk-explorer").last

    @property
    def view(self):
        return self.explorer.locator(".tk-view")

    def knob(self, name, part=None):
        return self.explorer.locator(
            f"[data-knob={json.dumps(name, ensure_ascii=False)}]" + (f"[data-part='{part}']" if part else "")
        )

    def settle(self):
        """Wait until the explorer has had its answer, and has nothing running in the background."""
        expect(self.explorer).to_be_visible()
        self.page.wait_for_function("!document.querySelector('.tk-explorer[data-waiting], .tk-working')")

    def move(self, name, position, part=None):
        """Put a slider at its nth position."""
        self.knob(name, part).fill(str(position))
        self.settle()

    def open(self, title):
        """Click on a tab."""
        self.explorer.get_by_role("tab", name=title, exact=True).click()
        self.settle()

    def theme(self, name):
        """ "Light" or "Dark"."""
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        self.page.wait_for_selector(f"body[data-jp-theme-name='JupyterLab {name}']", state="attached")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def screenshot(self, path, locator=None):
        """Save a picture of the explorer, or of `locator`."""
        (locator or self.explorer).screenshot(path=path)
