// A row of loops that a person puts in order, by dragging or with the arrow keys.

function allowReordering(knobs, report, signal) {
  let dragged = null;
  const chipOf = (event) => event.target.closest?.("[data-item]");

  function move(chip, place) {
    const row = chip.parentElement;
    const items = [...row.children].map((each) => [each.dataset.item, each.textContent]);
    const from = [...row.children].indexOf(chip);
    if (place === from || !items[place]) return chip;
    // The buttons stay and their captions move, because moving the element under the pointer would end the drag.
    items.splice(place, 0, ...items.splice(from, 1));
    items.forEach(([item, text], at) => {
      row.children[at].dataset.item = item;
      row.children[at].textContent = text;
    });
    row.children[place].focus();
    report(row, items.map(([item]) => Number(item)));
    return row.children[place];
  }

  const placeOf = (chip) => [...chip.parentElement.children].indexOf(chip);
  const on = (name, handler) => knobs.addEventListener(name, handler, { signal });

  on("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const chip = chipOf(event);
    if (step && chip) {
      event.preventDefault();
      move(chip, placeOf(chip) + step);
    }
  });
  on("dragstart", (event) => {
    dragged = chipOf(event);
    if (dragged) event.dataTransfer.setData("text/plain", dragged.textContent);
  });
  on("dragover", (event) => {
    const chip = chipOf(event);
    if (!dragged || chip?.parentElement !== dragged.parentElement) return;
    event.preventDefault();
    // A narrow chip waits until it would land under the pointer, or it would swap with a wide one for ever.
    const { left, right } = chip.getBoundingClientRect();
    const reach = placeOf(chip) > placeOf(dragged) ? right - event.clientX : event.clientX - left;
    if (reach <= dragged.offsetWidth) dragged = move(dragged, placeOf(chip));
  });
  on("drop", (event) => {
    if (!dragged) return;
    event.preventDefault();
    if (chipOf(event)?.parentElement === dragged.parentElement) move(dragged, placeOf(chipOf(event)));
  });
  on("dragend", () => (dragged = null));
}
