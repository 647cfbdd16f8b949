// The explorer in the browser. Python writes all the HTML; this reports what the person does and paints the answer.
// It follows morph.js, links.js and order.js in one module.

const scripts = new Map(); // a view's source -> the promise of its module

function load(source) {
  if (!scripts.has(source)) {
    const url = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
    scripts.set(source, import(url).finally(() => URL.revokeObjectURL(url)));
  }
  return scripts.get(source);
}

// At most one request is ever on its way. What happens meanwhile is gathered, and a control's latest position
// replaces its earlier ones, so a fast drag leaves no backlog.
class Requests {
  constructor(model, root, bar) {
    Object.assign(this, { model, root, bar, waiting: new Map(), sent: new Map(), ticket: null });
  }

  add(key, request) {
    this.waiting.delete(key);
    this.waiting.set(key, request);
    if (!this.ticket) this.flush();
  }

  flush() {
    [this.sent, this.waiting] = [this.waiting, new Map()];
    this.ticket = this.sent.size ? Math.random().toString(36) : null;
    this.root.toggleAttribute("data-waiting", this.ticket !== null);
    // Most answers come at once, and restyling for each would only slow them.
    clearTimeout(this.timer);
    clearTimeout(this.pollTimer);
    this.bar.classList.remove("tk-late");
    if (!this.ticket) return;
    this.timer = setTimeout(() => this.bar.classList.add("tk-late"), 250);
    this.model.send({ ticket: this.ticket, requests: [...this.sent.values()] });
  }

  // The kernel sends nothing unasked, so while it has work pending each frame says when to ask for the next.
  // A poll takes no ticket: a slider never waits for its answer.
  receive({ ticket, poll }) {
    if (ticket === this.ticket) this.flush();
    clearTimeout(this.pollTimer);
    if (poll && !this.ticket) this.pollTimer = setTimeout(() => this.model.send({}), 1000 * poll);
  }

  holds(key) {
    return this.waiting.has(key) || this.sent.has(key);
  }
}

function keyOf({ dataset }) {
  return JSON.stringify([dataset.knob, dataset.part, dataset.option, dataset.replay]);
}

function render({ model, el }) {
  const ending = new AbortController();
  const { signal } = ending;
  const root = document.createElement("div");
  root.className = "tk tk-explorer";
  root.innerHTML = `<div class="tk-knobs"></div><div class="tk-bar"></div><div class="tk-notice"></div>
    <div class="tk-view" role="tabpanel"></div>`;
  el.append(root);
  const [knobs, bar, notice, view] = root.children;
  const requests = new Requests(model, root, bar);
  const isHeld = (control) => requests.holds(keyOf(control));
  const on = (name, handler) => root.addEventListener(name, handler, { signal });

  const shown = {};
  const states = new Map(); // what each view's script keeps from one drawing to the next
  let mounted = new AbortController();

  const setOption = (option, value) =>
    requests.add(keyOf({ dataset: { option } }), { do: "option", tab: shown.tab, option, value: String(value) });
  const turn = (control, position) =>
    requests.add(keyOf(control), { do: "move", knob: control.dataset.knob, part: Number(control.dataset.part), position });

  function paint() {
    const frame = model.get("_frame");
    const wasWaiting = requests.ticket !== null;
    requests.receive(frame);
    const reordering = [...knobs.querySelectorAll(".tk-order > div")].some(isHeld);
    // A poll's frame leaves the controls alone, as one may be an open menu.
    const mayDiffer = wasWaiting || model.get("_knobs") !== shown.knobs;
    if (mayDiffer && !reordering) morph(knobs, (shown.knobs = model.get("_knobs")), isHeld);
    if (frame.bar !== shown.bar) morph(bar, (shown.bar = frame.bar));
    if (frame.notice !== shown.notice) morph(notice, (shown.notice = frame.notice));
    view.classList.toggle("tk-stale", frame.stale);
    const html = model.get("_view");
    if (html !== shown.html || frame.tab !== shown.tab) paintView(html, frame.tab, model.get("_script"));
  }

  function paintView(html, tab, script) {
    mounted.abort();
    if (script || tab !== shown.tab) replaceView(html);
    else morph(view, html, isHeld);
    Object.assign(shown, { html, tab });
    const focus = view.querySelector("[data-reveal]");
    if (focus) reveal(focus, focus.closest(".tk-code, .tk-calls"));
    if (!script) return;
    const { signal: whileShown } = (mounted = new AbortController());
    if (!states.has(tab)) states.set(tab, {});
    load(script).then(({ mount }) => {
      if (!whileShown.aborted) mount(view, { state: states.get(tab), signal: whileShown, setOption });
    });
  }

  function replaceView(html) {
    const { option } = view.contains(document.activeElement) ? document.activeElement.dataset : {};
    view.innerHTML = html;
    const twins = [...view.querySelectorAll("[data-option]")].filter((each) => each.dataset.option === option);
    (twins.find((each) => each.ariaPressed === "true") ?? twins[0])?.focus({ preventScroll: true });
  }

  on("input", ({ target }) => {
    const value = target.type === "checkbox" ? Number(target.checked) : target.value;
    if ("knob" in target.dataset) turn(target, Number(value));
    else if ("replay" in target.dataset) requests.add(keyOf(target), { do: "replay", count: Number(value) });
    else if ("option" in target.dataset) setOption(target.dataset.option, value);
  });

  on("click", ({ target, detail: clicks }) => {
    const control = target.closest("button, [data-restore]");
    if (!control || (target.closest("input") && control.nodeName !== "BUTTON")) return;
    const { tab, action, option, restore } = control.dataset;
    if (tab !== undefined) requests.add("tab", { do: "tab", tab });
    else if (option !== undefined) setOption(option, control.value);
    else if (restore !== undefined) requests.add("restore", { do: "restore", number: Number(restore) });
    else if (action === "stop" && clicks > 1) return; // Stop takes Run's place, so this was a double click on Run
    else if (action) requests.add(action, { do: action });
  });

  on("keydown", (event) => {
    // Or the notebook would take the arrows, Space and Enter for itself. It still gets Shift-Enter and the like.
    if (!(event.ctrlKey || event.metaKey || event.altKey || event.shiftKey || event.key === "Escape")) event.stopPropagation();
    const sibling = { ArrowLeft: "previousElementSibling", ArrowRight: "nextElementSibling" }[event.key];
    const next = event.target.role === "tab" && event.target[sibling];
    if (next) {
      next.focus();
      next.click();
    }
  });

  // The code also shows in the explorer, for pages that may not use the clipboard.
  model.on("msg:custom", ({ copy }) => {
    if (root.contains(document.activeElement)) navigator.clipboard?.writeText(copy).catch(() => {});
  });

  allowReordering(knobs, turn, signal);
  linkLines(view, signal);
  model.on("change:_frame", paint);
  paint();
  return () => {
    clearTimeout(requests.pollTimer);
    ending.abort();
    mounted.abort();
  };
}

export default { render };
