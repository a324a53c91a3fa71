// Builds an element. Strings become text nodes, so a name is never read as markup.
function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat());
  return element;
}

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const spoken = (concept) => concept.replace("::", ": ").replaceAll("_", " ");
const descending = (values) => [...values.keys()].sort((a, b) => values[b] - values[a]);

function number(value, digits = 2) {
  return h("span", { class: "number", "data-value": value }, value.toFixed(digits));
}

// A bar from 0 to 1, with a tick where the value was before.
function bar(value, colour, before) {
  const fill = h("span", { class: "fill" });
  Object.assign(fill.style, { width: `${100 * value}%`, background: colour });
  const tick = before === undefined ? [] : h("span", { class: "tick", style: `left:${100 * before}%` });
  return h("span", { class: "bar" }, fill, tick);
}

// A row of buttons of which one is pressed.
function chooser(label, contents, choose) {
  const buttons = contents.map((content, index) =>
    h("button", { "aria-pressed": index === 0, onclick: () => press(index) }, content),
  );
  function press(index) {
    buttons.forEach((button, i) => button.setAttribute("aria-pressed", i === index));
    choose(index);
  }
  return h("div", { class: "row chooser", role: "group", "aria-label": label }, buttons);
}

function imageChooser(config, choose) {
  const thumbnails = config.examples.map((_, i) => h("img", { src: pictureOf(config, i), alt: `Image ${i + 1}` }));
  return chooser("Choose an image", thumbnails, choose);
}

// Holds what the model answered. When a kernel keeps the reader waiting, a notice covers it.
function answers(content) {
  return h("div", { class: "answers" }, content, h("div", { class: "notice", role: "status" }));
}

// A larger drawing of an example if there is one, or else the pixels that the model gets.
const pictureOf = (config, index) => config.pictures?.[index] ?? config.examples[index].url;

// A small image is enlarged in sharp squares, which a browser would otherwise blur.
const SMALL_IMAGE = 96;
function keepSharp({ target }) {
  target.classList.toggle("pixels", target.naturalWidth <= SMALL_IMAGE);
}

// The shadow root keeps the page's styles out, and lets its text colour, and so its theme, in.
function mount(host, config, ask) {
  host.dataset.lmSuppressShortcuts = "true"; // Or JupyterLab takes the arrow keys.
  const body = h("div", { class: "widget" }, draw(config, ask));
  body.addEventListener("keydown", (event) => event.stopPropagation());
  host.attachShadow({ mode: "open" }).append(h("style", {}, STYLE), body);
}
