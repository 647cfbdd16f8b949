"""The built site on loopback, under a path as on GitHub Pages, and a student's Chromium on it."""

import contextlib
import functools
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urljoin

from playwright.sync_api import expect, sync_playwright

from tests.browser.lab import PATIENCE, Lab

OPEN = """async (path) => {
    const panel = await window.jupyterapp.commands.execute("docmanager:open", {path});
    await panel.context.ready;
    await panel.sessionContext.ready;
    window.panel = panel;
}"""

# Select the first code cell that has this text, and perhaps rewrite it.
SELECT = """([text, source]) => {
    const notebook = window.panel.content;
    const has = ({model}) => model.type === "code" && model.sharedModel.source.includes(text);
    notebook.activeCellIndex = notebook.widgets.findIndex(has);
    notebook.deselectAll();
    if (source) notebook.activeCell.model.sharedModel.source = source;
    return notebook.scrollToItem(notebook.activeCellIndex, "start").then(() => notebook.activeCellIndex);
}"""


class _Handler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serve(folder):
    """Plain files, with no special headers. Gives the address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


@contextlib.contextmanager
def visit(site):
    with serve(site.parent) as origin, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(viewport={"width": 1280, "height": 1000}).new_page()
        page.set_default_timeout(PATIENCE * 1000)
        expect.set_options(timeout=PATIENCE * 1000)
        yield Site(page, f"{origin}{site.name}/")
        browser.close()


class Site(Lab):
    """The page. `explorer`, and all that works on it, is that of the cell that was run last."""

    def __init__(self, page, url):
        self.page, self.errors = page, []
        local = (url, urljoin(url, "/api/service-worker-heartbeat"), "blob:", "data:")  # the page answers the second
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.context.on("request", lambda sent: sent.url.startswith(local) or self.errors.append(f"fetched {sent.url}"))
        page.goto(url)
        page.wait_for_function("window.jupyterapp")
        page.evaluate("window.jupyterapp.restored.then(() => {})")

    def open_lesson(self, name):
        self.page.evaluate(OPEN, f"{name}.ipynb")

    def run_cell(self, text, source=None):
        """Run the cell that has `text`, or `source` in its place. Gives its output."""
        self.page.evaluate(SELECT, [text, source])
        self.command("notebook:run-cell")
        return self.output

    @property
    def output(self):
        return self.page.locator(".jp-NotebookPanel:visible .jp-Cell.jp-mod-active .jp-OutputArea")

    @property
    def explorer(self):
        return self.output.locator(".tk-explorer")

    def check(self):
        errors, self.errors = self.errors, []
        assert not errors, "\n".join(errors)
