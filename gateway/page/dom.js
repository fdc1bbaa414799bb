// Whatever a host or a model says enters the page through setText alone, and so stays text.

export const $ = (selector, root = document) => root.querySelector(selector);
export const joined = (...parts) => parts.filter(Boolean).join(" · ");
export const figure = (value) => Math.round(value).toLocaleString("en");
export const fromTemplate = (id) => $(`#${id}`).content.firstElementChild.cloneNode(true);

// Unchanged text is left alone, so that a selection outlives a refresh.
export function setText(element, text) {
  if (element.textContent !== String(text ?? "")) element.textContent = text ?? "";
}

export function element(tag, className = "", text = "") {
  const made = Object.assign(document.createElement(tag), { className });
  setText(made, text);
  return made;
}

export function fill(root, fields) {
  for (const [name, text] of Object.entries(fields)) setText($(`.${name}`, root), text);
}

// Gives `parent` one child for each entry, by its name. A child that stays keeps its focus, and what was typed in it.
export function reconcile(parent, entries, create, draw) {
  const children = new Map([...parent.children].map((child) => [child.dataset.name, child]));
  const wanted = new Set(entries.map((entry) => entry.name));
  for (const [name, child] of children) {
    if (!wanted.has(name)) child.remove();
  }
  entries.forEach((entry, index) => {
    const child = children.get(entry.name) ?? create(entry);
    child.dataset.name = entry.name;
    if (entry.tone) child.dataset.tone = entry.tone;
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
    draw(child, entry);
  });
}
