// Plays the film that memory.py records: every load and store in order, painted onto the tensors' grids.

const [WRITES, RECOMPUTES, MISSES, NEW_REGION, NEW_STEP, ARRIVES, LEAVES] = [1, 2, 4, 8, 16, 32, 64];
const FLAG_BITS = 7;
const MOST_SLOTS = 16; // in the list under a ring
const PAST = [null, ["--tk-sky", 0.22], ["--tk-orange", 0.38], ["--tk-purple", 1]]; // untouched, read, written, recomputed
const SECONDS = 30; // the whole film at its first speed

async function unpack({ accesses, sites, grids }) {
  const bytes = Uint8Array.from(atob(accesses), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const numbers = new Int32Array(await new Response(stream).arrayBuffer());
  const count = numbers.length / 2;
  const codes = numbers.subarray(0, count);
  // The second half holds the elements site by site, each as its difference from the one before.
  const listed = Float64Array.from(numbers.subarray(count));
  for (let n = 1; n < count; n++) listed[n] += listed[n - 1];
  const next = new Int32Array(sites.length + 1);
  for (const code of codes) next[(code >> FLAG_BITS) + 1]++;
  for (let site = 1; site < next.length; site++) next[site] += next[site - 1];

  const film = { codes, element: new Float64Array(count), grid: new Int8Array(count), cell: new Int32Array(count), steps: [] };
  codes.forEach((code, n) => {
    film.element[n] = listed[next[code >> FLAG_BITS]++];
    film.grid[n] = sites[code >> FLAG_BITS][0];
    film.cell[n] = film.grid[n] < 0 ? -1 : cellOf(grids[film.grid[n]], film.element[n]);
    if (code & NEW_STEP) film.steps.push(n);
  });
  return film;
}

function cellOf({ whole: [, width], corner, step, rows, columns }, element) {
  const row = Math.floor((Math.floor(element / width) - corner[0]) / step[0]);
  const column = Math.floor(((element % width) - corner[1]) / step[1]);
  return row >= 0 && row < rows && column >= 0 && column < columns ? row * columns + column : -1;
}

// Move each window that has lost sight of the step from `start` to `end`.
function follow(film, grids, captions, start, end, onMove) {
  grids.forEach((grid, which) => {
    const mine = film.grid.subarray(start, end).indexOf(which);
    if (mine < 0 || film.cell.subarray(start, end).some((cell, n) => cell >= 0 && film.grid[start + n] === which)) return;
    const [element, sides] = [film.element[start + mine], [grid.rows, grid.columns]];
    const place = [Math.floor(element / grid.whole[1]), element % grid.whole[1]];
    grid.corner = place.map((at, axis) => Math.max(Math.min(at - (at % sides[axis]), grid.whole[axis] - sides[axis]), 0));
    film.grid.forEach((each, n) => each === which && (film.cell[n] = cellOf(grid, film.element[n])));
    onMove(which);
    captions[which].textContent = captions[which].textContent.replace(/(rows|columns) \d+–\d+/g, (_, name) => {
      const axis = Number(name === "columns");
      return `${name} ${grid.corner[axis]}–${grid.corner[axis] + sides[axis] - 1}`;
    });
  });
}

function spell({ name, shape }, element) {
  const indices = shape.map((_, axis) => Math.floor(element / shape.slice(axis + 1).reduce((a, b) => a * b, 1)) % shape[axis]);
  return element < 0 ? name : `${name}[${indices.join(", ")}]`;
}

const rowOf = ({ shape, ring }, element) => Math.floor(element / ring.stride) % shape[ring.side];

// How things stand once the accesses from `start` to `end` have been made.
function replay({ codes, grid, cell, element }, grids, start, end) {
  const seen = grids.map(({ rows, columns }) => ({
    past: new Uint8Array(rows * columns), regionStart: -1, region: new Set(), reading: new Map(), writing: new Map(),
    arrivals: new Map(), // of a ring: for each row in use, the access that brought it
    slots: new Map(), // and for each cell of those rows, its slot
  }));
  const tally = { loads: 0, stores: 0, recomputed: 0, "cache misses": 0 };
  for (let n = 0; n < end; n++) {
    const code = codes[n];
    if (code & WRITES) tally.stores++;
    else tally.loads++;
    if (code & RECOMPUTES) tally.recomputed++;
    if (code & MISSES) tally["cache misses"]++;
    if (grid[n] < 0) continue;
    const own = seen[grid[n]];
    if (code & NEW_REGION) own.regionStart = n;
    if (code & ARRIVES) own.arrivals.set(rowOf(grids[grid[n]], element[n]), n);
    if (code & LEAVES && n < start) own.arrivals.delete(rowOf(grids[grid[n]], element[n]));
    if (cell[n] >= 0) own.past[cell[n]] = Math.max(own.past[cell[n]], code & RECOMPUTES ? 3 : code & WRITES ? 2 : 1);
    if (n >= start) own[code & WRITES ? "writing" : "reading"].set(element[n], cell[n]);
  }
  seen.forEach(({ regionStart, region }, which) => {
    for (let n = regionStart; n >= 0 && n < codes.length; n++) {
      if (grid[n] !== which) continue;
      if (codes[n] & NEW_REGION && n > regionStart) break;
      if (cell[n] >= 0) region.add(cell[n]);
    }
  });
  seen.forEach(({ arrivals, slots, region }, which) => {
    const staying = new Map(arrivals);
    for (let n = Math.min(...staying.values()); staying.size && n < codes.length; n++) {
      if (grid[n] !== which) continue;
      const row = rowOf(grids[which], element[n]);
      if (!(staying.get(row) <= n)) continue;
      if (cell[n] >= 0) slots.set(cell[n], row % grids[which].ring.slots);
      if (codes[n] & LEAVES) staying.delete(row);
    }
    for (const each of slots.keys()) region.add(each);
  });
  return { seen, tally };
}

function paint(canvas, { columns }, { past, reading, writing }) {
  const [pen, style, side] = [canvas.getContext("2d"), getComputedStyle(canvas), canvas.width / columns];
  const fill = (cell, margin = 0) =>
    pen.fillRect((cell % columns) * side - margin, Math.floor(cell / columns) * side - margin, side + 2 * margin, side + 2 * margin);
  const dip = (colour, alpha) => Object.assign(pen, { fillStyle: style.getPropertyValue(colour), globalAlpha: alpha });
  pen.clearRect(0, 0, canvas.width, canvas.height);
  for (let level = 1; level < PAST.length; level++) {
    dip(...PAST[level]);
    past.forEach((each, cell) => each === level && fill(cell));
  }
  const margin = Math.max((5 * devicePixelRatio - side) / 2, 0); // a tiny cell in use is drawn large enough to see
  for (const [colour, cells] of [["--tk-blue", reading], ["--tk-red", writing]]) {
    dip(colour, 1);
    for (const cell of cells.values()) if (cell >= 0) fill(cell, margin);
  }
}

// An SVG path, so that it takes the text's colour even if the theme changes while the film is paused.
function outline(region, { columns }) {
  return [...region].map((cell) => {
    const [x, y] = [cell % columns, Math.floor(cell / columns)];
    return [
      region.has(cell - columns) ? "" : `M${x} ${y}h1`,
      region.has(cell + columns) ? "" : `M${x} ${y + 1}h1`,
      x > 0 && region.has(cell - 1) ? "" : `M${x} ${y}v1`,
      x < columns - 1 && region.has(cell + 1) ? "" : `M${x + 1} ${y}v1`,
    ].join("");
  }).join("");
}

// Each cell that a ring holds shows the number of its slot.
function slotNumbers(slots, { columns }) {
  return [...slots].map(([cell, slot]) => `<text x="${(cell % columns) + 0.5}" y="${Math.floor(cell / columns) + 0.73}">${slot}</text>`).join("");
}

// A box for each slot of a ring, with the row that it holds.
function listSlots(list, { name, ring }, arrivals) {
  const rows = new Map([...arrivals.keys()].map((row) => [row % ring.slots, row]));
  const boxes = Array.from({ length: Math.min(ring.slots, MOST_SLOTS) }, (_, slot) => {
    const textContent = `slot ${slot}: ${rows.has(slot) ? `${ring.noun} ${rows.get(slot)}` : "free"}`;
    return Object.assign(document.createElement("span"), { textContent, className: rows.has(slot) ? "tk-held" : "" });
  });
  const more = ring.slots > MOST_SLOTS ? [`and ${ring.slots - MOST_SLOTS} more`] : [];
  list.replaceChildren(Object.assign(document.createElement("b"), { textContent: name }), ...boxes, ...more);
}

// In a film of a sample, hatch the cells that it never comes to. This is redone whenever a window moves.
function hatch(cover, film, { rows, columns }, which) {
  const mask = new ImageData(columns, rows);
  mask.data.fill(255);
  film.cell.forEach((cell, n) => cell >= 0 && film.grid[n] === which && (mask.data[cell * 4 + 3] = 0));
  const canvas = Object.assign(document.createElement("canvas"), { width: columns, height: rows });
  canvas.getContext("2d").putImageData(mask, 0, 0);
  cover.style.maskImage = `url(${canvas.toDataURL()})`;
}

function describe(verb, grids, seen) {
  const parts = grids.flatMap((grid, which) => {
    const elements = [...seen[which][verb].keys()];
    if (elements.length <= 3) return elements.map((each) => spell(grid, each));
    return [`${spell(grid, elements[0])} and ${elements.length - 1} more`];
  });
  return parts.length ? [`${verb} ${parts.join(", ")}`] : [];
}

export async function mount(element, { state, signal }) {
  const root = element.querySelector("[data-film]");
  if (!root) return;
  const record = JSON.parse(root.dataset.film);
  const { grids, sites, lines, isPartial } = record;
  const film = await unpack(record);
  if (signal.aborted) return;
  const last = film.steps.length - 1;
  const [play, back, next, scrub, speed] = root.querySelector(".tk-player").children;
  const [code, doing, counts] = root.querySelector(".tk-now").children;
  const canvases = [...root.querySelectorAll(".tk-grid img")].map((image) => {
    const canvas = document.createElement("canvas");
    [canvas.width, canvas.height] = ["width", "height"].map((side) => image.getAttribute(side) * Math.ceil(devicePixelRatio));
    image.after(canvas);
    return canvas;
  });
  const outlines = canvases.map((canvas, which) => {
    canvas.insertAdjacentHTML("afterend", `<svg viewBox="0 0 ${grids[which].columns} ${grids[which].rows}"><path/><g></g></svg>`);
    return canvas.nextElementSibling.firstChild;
  });
  const slotLists = grids.map(({ ring }) => ring && Object.assign(document.createElement("div"), { className: "tk-slots" }));
  root.querySelector(".tk-moving").before(...slotLists.filter(Boolean));
  function showRing(list, which, { arrivals, slots }) {
    listSlots(list, grids[which], arrivals);
    const isLegible = canvases[which].clientWidth >= 10 * grids[which].columns;
    outlines[which].nextElementSibling.innerHTML = isLegible ? slotNumbers(slots, grids[which]) : "";
  }
  function markUnseen(which) {
    if (!isPartial) return;
    const cover = Object.assign(document.createElement("div"), { className: "tk-unseen" });
    canvases[which].parentNode.querySelector(".tk-unseen")?.remove();
    canvases[which].before(cover);
    hatch(cover, film, grids[which], which);
  }
  grids.forEach((_, which) => markUnseen(which));
  const captions = root.querySelectorAll(".tk-tensor p");
  const speeds = [2, 10, 50, 250, 1000, 5000, 25000];
  speed.append(...speeds.map((each) => new Option(`${each.toLocaleString("en")} steps/s`, each)));
  speed.value = state.speed ?? speeds.find((each) => each * SECONDS >= last) ?? speeds.at(-1);
  scrub.max = last;

  // A slider's move brings a new film, which goes on from the same share of the way.
  let position = Math.round((state.share ?? 0) * last);
  let shown = null;
  function show(wanted) {
    position = Math.min(Math.max(wanted, 0), last);
    state.share = position / (last || 1);
    const step = Math.floor(position);
    if (step === shown) return;
    scrub.value = shown = step;
    const [start, end] = [film.steps[step], film.steps[step + 1] ?? film.codes.length];
    follow(film, grids, captions, start, end, markUnseen);
    const { seen, tally } = replay(film, grids, start, end);
    canvases.forEach((canvas, which) => paint(canvas, grids[which], seen[which]));
    outlines.forEach((path, which) => path.setAttribute("d", outline(seen[which].region, grids[which])));
    slotLists.forEach((list, which) => list && showRing(list, which, seen[which]));
    code.innerHTML = lines[sites[film.codes[start] >> FLAG_BITS][1]];
    doing.textContent = [...describe("writing", grids, seen), ...describe("reading", grids, seen)].join("; ");
    const sums = Object.entries(tally).map(([name, count]) => `${name} ${count.toLocaleString("en")}`);
    const steps = `${(step + 1).toLocaleString("en")} of ${isPartial ? "the " : ""}${(last + 1).toLocaleString("en")}`;
    counts.textContent = `Step ${steps}${isPartial ? " that ran. In these so far" : ". So far"}: ${sums.join(", ")}.`;
  }

  let frame = null;
  function setPlaying(playing) {
    state.playing = playing;
    play.textContent = playing ? "Pause" : "Play";
    cancelAnimationFrame(frame);
    let before = null;
    const tick = (now) => {
      show(position + (Math.min(now - (before ?? now), 100) / 1000) * speed.value);
      before = now;
      if (position >= last || !root.isConnected) setPlaying(false);
      else frame = requestAnimationFrame(tick);
    };
    if (playing) frame = requestAnimationFrame(tick);
  }
  function goTo(step) {
    setPlaying(false);
    show(step);
  }

  play.onclick = () => {
    if (position >= last) show(0);
    setPlaying(!state.playing);
  };
  back.onclick = () => goTo(shown - 1);
  next.onclick = () => goTo(shown + 1);
  scrub.oninput = () => goTo(Number(scrub.value));
  speed.onchange = () => (state.speed = speed.value);
  signal.addEventListener("abort", () => cancelAnimationFrame(frame));
  root.classList.add("tk-live");
  show(position);
  setPlaying(Boolean(state.playing));
}
