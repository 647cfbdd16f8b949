// The explorer in the browser. Python writes all the HTML; this reports what the person does and paints the answer.
// It follows morph.js, links.js and order.js in one module.

const scripts = new Map(); // a view's source -> the promise of its module

const DEAD = "The kernel that made this has stopped or restarted. Run the cells above, then run this cell again.";

function load(source) {
  if (!scripts.has(source)) {
    const url = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
    scripts.set(source, import(url).finally(() => URL.revokeObjectURL(url)));
  }
  return scripts.get(source);
}

// At most one message is ever on its way. What happens meanwhile is gathered, and a control's latest position
// replaces its earlier ones, so a fast drag leaves no backlog.
class Requests {
  constructor(model, root, onLost) {
    Object.assign(this, { model, root, onLost, waiting: [], sent: [], ticket: null });
  }

  // A request with no key, such as Run, is about the setting of that moment, so nothing before it is replaced.
  add(request, key) {
    const open = this.waiting.findLastIndex((each) => each.key === undefined) + 1;
    this.waiting = [...this.waiting.filter((each, at) => at < open || each.key !== key), { key, request }];
    if (!this.ticket) this.flush();
  }

  flush() {
    [this.sent, this.waiting] = [this.waiting, []];
    this.ticket = this.sent.length ? Math.random().toString(36) : null;
    this.root.toggleAttribute("data-waiting", this.ticket !== null);
    // Most answers come at once, and restyling for each would only slow them.
    clearTimeout(this.timer);
    clearTimeout(this.pollTimer);
    this.root.classList.remove("tk-late");
    if (!this.ticket) return;
    this.timer = setTimeout(() => this.root.classList.add("tk-late"), 250);
    this.send({ ticket: this.ticket, requests: this.sent.map((each) => each.request) });
  }

  send(message) {
    try {
      this.model.send(message);
    } catch {
      this.onLost(); // JupyterLab throws once the kernel has been shut down
    }
  }

  // The kernel sends nothing unasked, so while it has work pending each frame says when to ask for the next.
  // A poll takes no ticket: a slider never waits for its answer. Returns the requests that the frame answers.
  receive({ ticket, poll }) {
    const answered = ticket === this.ticket ? this.sent.map((each) => each.request) : [];
    if (ticket === this.ticket) this.flush();
    clearTimeout(this.pollTimer);
    if (poll && !this.ticket) this.pollTimer = setTimeout(() => this.send({}), 1000 * poll);
    return answered;
  }

  abandon() {
    this.waiting = [];
    this.flush();
  }

  holds(key) {
    return [...this.waiting, ...this.sent].some((each) => each.key === key);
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
  const requests = new Requests(model, root, retire);
  const isHeld = (control) => requests.holds(keyOf(control));
  const on = (name, handler) => root.addEventListener(name, handler, { signal });

  const shown = {};
  const states = new Map(); // what each view's script keeps from one drawing to the next
  let mounted = new AbortController();

  const setOption = (option, value) =>
    requests.add({ do: "option", tab: shown.tab, option, value: String(value) }, keyOf({ dataset: { option } }));
  const turn = (control, position) =>
    requests.add({ do: "move", knob: control.dataset.knob, part: Number(control.dataset.part), position }, keyOf(control));

  function paint() {
    const frame = model.get("_frame");
    const wasWaiting = requests.ticket !== null;
    const answered = requests.receive(frame);
    const reordering = [...knobs.querySelectorAll(".tk-order > div")].some(isHeld);
    // A poll's frame leaves the controls alone, as one may be an open menu.
    const mayDiffer = wasWaiting || model.get("_knobs") !== shown.knobs;
    if (mayDiffer && !reordering) morph(knobs, (shown.knobs = model.get("_knobs")), isHeld);
    if (frame.bar !== shown.bar) morph(bar, (shown.bar = frame.bar));
    if (frame.notice !== shown.notice) morph(notice, (shown.notice = frame.notice));
    if (frame.copied && answered.some((request) => request.do === "copy")) copy(frame.copied);
    view.classList.toggle("tk-stale", frame.stale);
    const html = model.get("_view");
    if (html !== shown.html || frame.tab !== shown.tab) paintView(html, frame.tab, model.get("_script"));
  }

  async function copy(code) {
    const outcome = notice.querySelector("[data-clipboard]");
    try {
      await navigator.clipboard.writeText(code);
      outcome.textContent = "Sent to the clipboard.";
    } catch {
      outcome.textContent = "The browser kept the clipboard from this page, so select it and copy it.";
    }
  }

  // With no kernel, the controls go back to the setting that is shown, and stay there.
  function retire() {
    if (root.classList.contains("tk-dead")) return;
    root.classList.add("tk-dead");
    model.off("change:_frame", paint);
    requests.abandon();
    morph(knobs, shown.knobs);
    for (const input of view.querySelectorAll("input[data-option], select[data-option]")) showValue(input);
    for (const control of root.querySelectorAll("input, select, button")) {
      if (!control.closest("[data-film]")) Object.assign(control, { disabled: true, draggable: false }); // a film needs none
    }
    bar.querySelector(".tk-working")?.remove();
    notice.insertAdjacentHTML("afterbegin", `<p class="tk-caution" role="alert">${DEAD}</p>`);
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
    else if ("replay" in target.dataset) requests.add({ do: "replay", count: Number(value) }, keyOf(target));
    else if ("option" in target.dataset) setOption(target.dataset.option, value);
  });

  on("click", ({ target, detail: clicks }) => {
    const control = target.closest("button, [data-restore]");
    if (!control || (target.closest("input") && control.nodeName !== "BUTTON")) return;
    const { tab, action, option, restore } = control.dataset;
    if (tab !== undefined) requests.add({ do: "tab", tab }, "tab");
    else if (option !== undefined) setOption(option, control.value);
    else if (restore !== undefined) requests.add({ do: "restore", number: Number(restore) }, "restore");
    else if (action && clicks < 2) requests.add({ do: action, value: control.value }); // a double click is one press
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

  allowReordering(knobs, turn, signal);
  linkLines(view, signal);
  model.on("change:_frame", paint);
  paint();

  // ipywidgets reports a restart, and marks a view that is made after one. It says nothing of a shutdown.
  const shutdown = model.widget_manager?.kernel?.disposed;
  model.on("comm_live_update", retire);
  shutdown?.connect(retire);
  if (el.classList.contains("jupyter-widgets-disconnected")) retire();
  return () => {
    shutdown?.disconnect(retire);
    clearTimeout(requests.pollTimer);
    ending.abort();
    mounted.abort();
  };
}

export default { render };
