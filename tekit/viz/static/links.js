// Point at a line of IR, a box or a schedule call, with the mouse or the arrow keys, and light what belongs to it.

const LINKED = "[data-line], [data-call]";

function linkLines(view, signal) {
  let pointed = null;

  function point(element) {
    pointed = element;
    for (const lit of view.querySelectorAll(".tk-lit")) lit.classList.remove("tk-lit");
    if (!element) return;
    const { call, line, madeBy } = element.dataset;
    const selectors = call
      ? [`[data-call="${call}"]`, `[data-made-by~="${call}"]`]
      : [`[data-line="${line}"]`, ...madeBy.split(" ").map((maker) => `[data-call="${maker}"]`)];
    const found = [...view.querySelectorAll(selectors.join())];
    for (const each of found) each.classList.add("tk-lit");
    for (const pane of view.querySelectorAll(".tk-code, .tk-nest, .tk-calls")) {
      const inside = found.filter((each) => pane.contains(each));
      if (inside.length && !pane.contains(element)) reveal(inside.at(call ? 0 : -1), pane);
    }
  }

  view.addEventListener("pointerover", (event) => point(event.target.closest(LINKED)), { signal });
  view.addEventListener("pointerleave", () => point(null), { signal });
  view.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step || !event.target.matches("[data-walk]")) return;
    event.preventDefault();
    const items = [...event.target.querySelectorAll(LINKED)];
    const next = items[Math.max(0, items.indexOf(pointed) + step)];
    if (next) {
      point(next);
      reveal(next, event.target);
    }
  }, { signal });
}

// Scroll a pane, and never the notebook, until `element` shows.
function reveal(element, pane) {
  if (!pane.isConnected) {
    // A widget is first drawn before it is on the page, where nothing has a place yet.
    const waiting = new ResizeObserver(() => {
      if (!pane.isConnected) return;
      waiting.disconnect();
      reveal(element, pane);
    });
    waiting.observe(pane);
    return;
  }
  const inner = element.getBoundingClientRect();
  const outer = pane.getBoundingClientRect();
  if (inner.height && (inner.top < outer.top || inner.bottom > outer.bottom)) {
    pane.scrollTop += inner.top - outer.top - outer.height / 3;
  }
}
