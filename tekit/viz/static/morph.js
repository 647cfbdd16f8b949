// Make part of the page match new HTML by changing only what differs. Scrolling, focus, folds and a slider in
// mid-drag all survive, and the browser lays out little again.

function morph(element, html, isHeld = () => false) {
  const template = document.createElement("template");
  template.innerHTML = html;
  morphChildren(element, template.content);
  for (const input of element.querySelectorAll("input, select")) if (!isHeld(input)) showValue(input);
}

function morphChildren(old, fresh) {
  const have = [...old.childNodes];
  const want = [...fresh.childNodes];
  want.forEach((node, at) => {
    if (at >= have.length) old.append(node);
    else if (have[at].nodeName !== node.nodeName) have[at].replaceWith(node);
    else if (!have[at].isEqualNode(node)) morphNode(have[at], node);
  });
  for (const extra of have.slice(want.length)) extra.remove();
}

function morphNode(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
  } else if (old.nodeName === "svg") {
    old.replaceWith(fresh);
  } else {
    // Whether a box is folded is the reader's choice.
    for (const name of old.getAttributeNames()) if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) if (name !== "open" && old.getAttribute(name) !== value) old.setAttribute(name, value);
    morphChildren(old, fresh);
  }
}

// Once a person has touched a control, it no longer follows its attributes.
function showValue(input) {
  if (input.type === "checkbox") input.checked = input.defaultChecked;
  else if (input.nodeName === "INPUT") input.value = input.defaultValue;
  else input.value = input.dataset.chosen ?? (input.querySelector("[selected]") ?? input.options[0])?.value;
}
