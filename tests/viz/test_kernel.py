"""The explorer in a real kernel, driven by the page's messages. `tests.viz.colab` runs this under Colab's versions."""

import re
import time
from pathlib import Path

import pytest
from jupyter_client.manager import run_kernel

WIDGET = "application/vnd.jupyter.widget-view+json"


@pytest.fixture(scope="module")
def kernel():
    with run_kernel(cwd=str(Path(__file__).parents[2])) as client:
        setup = replies(client, client.execute("import tekit\n%run tests/viz/examples.py"))
        assert not any("traceback" in content for content in setup), setup
        yield client


def replies(kernel, request):
    """What the kernel publishes in answer to one request, which is all that Colab delivers."""
    found = []
    while True:
        message = kernel.get_iopub_msg(timeout=120)
        if message["parent_header"].get("msg_id") == request:
            if message["content"].get("execution_state") == "idle":
                return found
            found.append(message["content"])


class Page:
    """The widget's state, as the browser would have it."""

    def __init__(self, kernel, code):
        contents = replies(kernel, kernel.execute(code))
        (self.bundle,) = [each["data"] for each in contents if WIDGET in each.get("data", {})]
        self.kernel, self.comm, self.state = kernel, self.bundle[WIDGET]["model_id"], {}
        self.receive(contents)

    def receive(self, contents):
        for content in contents:
            assert "traceback" not in content and content.get("name") != "stderr", content
            if content.get("comm_id") == self.comm:
                self.state |= content["data"].get("state", {})

    def send(self, content):
        data = {"method": "custom", "content": content}
        message = self.kernel.session.msg("comm_msg", {"comm_id": self.comm, "data": data})
        self.kernel.shell_channel.send(message)
        self.receive(replies(self.kernel, message["header"]["msg_id"]))

    def do(self, action, **request):
        self.send({"ticket": "test", "requests": [{"do": action, **request}]})
        while seconds := self.state["_frame"]["poll"]:
            time.sleep(seconds)
            self.send({})
        return self.state["_view"]


def test_tabs_and_runs_arrive_as_answers(kernel):
    page = Page(kernel, "tekit.explore(gpu_conv2d, 4, 2, 4, 8, target='sim')")
    assert "blockIdx.z" in page.bundle["text/html"]
    titles = re.findall(r'data-tab="([^"]+)"', page.state["_frame"]["bar"])
    views = {page.do("tab", tab=title) for title in titles}
    assert len(views) == len(titles) == 8
    assert all(view and 'role="alert"' not in view for view in views)
    assert "Matches its definition" in page.do("run")


def test_a_refusal_quotes_its_line_of_the_cell(kernel):
    code = (
        "def template(tile):\n"
        "    s, args = blur()\n"
        "    s[args[-1]].split(s[args[-1]].leaf_iter_vars[0], tile)\n"
        "    return s, args\n"
        "tekit.explore(template, tile=[0, 2])"
    )
    page = Page(kernel, code)
    page.do("move", knob="tile", part=0, position=0)
    assert "line 3: <code>s[args[-1]].split(" in page.state["_frame"]["notice"]
