// A box is [left, top, width, height], in steps of a 64th of the image.
const STEPS = 64;
const SMALLEST = 8;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function draw(config, ask) {
  const state = { image: 0, concept: 0, mode: "block" };
  const boxes = { block: [18, 20, 26, 24], crop: [12, 4, 42, 42] };
  let latest = null;

  const picture = h("img", { alt: "The chosen image", draggable: false, onload: keepSharp });
  const input = h("img", { onload: drawSeen });
  const seen = h("canvas", { role: "img", "aria-label": "What the models see" });
  const handle = h("span", { class: "handle" });
  const frame = h("div", { tabindex: 0, role: "application", onpointerdown: drag, onkeydown: nudge }, handle);
  const stage = h("div", { class: "stage" }, picture, frame);
  const truth = h("div", { class: "truth answer" });
  const cards = h("div", { class: "cards beliefs answer" });
  const leastCertain = h("div", { class: "cards doubts answer" });
  const options = config.concepts.map((name) => h("option", {}, spoken(name)));
  const concepts = h("select", { onchange: () => chooseConcept(concepts.selectedIndex) }, options);

  function chooseConcept(index) {
    state.concept = concepts.selectedIndex = index;
    drawBeliefs();
  }

  function change([left, top, width, height], dx, dy, resize) {
    boxes[state.mode] = resize
      ? [left, top, clamp(width + dx, SMALLEST, STEPS - left), clamp(height + dy, SMALLEST, STEPS - top)]
      : [clamp(left + dx, 0, STEPS - width), clamp(top + dy, 0, STEPS - height), width, height];
    update();
  }

  function drag(down) {
    down.preventDefault();
    frame.focus({ preventScroll: true });
    frame.setPointerCapture(down.pointerId);
    const [start, resize, area] = [boxes[state.mode], down.target === handle, stage.getBoundingClientRect()];
    frame.onpointermove = (move) => {
      const dx = Math.round((STEPS * (move.clientX - down.clientX)) / area.width);
      const dy = Math.round((STEPS * (move.clientY - down.clientY)) / area.height);
      change(start, dx, dy, resize);
    };
    frame.onlostpointercapture = () => (frame.onpointermove = null);
  }

  function nudge(event) {
    if (!(event.key in ARROWS)) return;
    event.preventDefault();
    const [dx, dy] = ARROWS[event.key];
    change(boxes[state.mode], 2 * dx, 2 * dy, event.shiftKey);
  }

  const shares = () => boxes[state.mode].map((steps) => steps / STEPS);

  function update() {
    const box = shares();
    const [left, top, width, height] = box.map((share) => `${100 * share}%`);
    Object.assign(frame.style, { left, top, width, height });
    frame.className = `frame ${state.mode}`;
    frame.ariaLabel = `The ${state.mode}. Arrow keys move it, and with Shift resize it.`;
    const { url } = config.examples[state.image];
    if (input.src === url) drawSeen();
    else [input.src, picture.src] = [url, pictureOf(config, state.image)];
    const question = { image: state.image, mode: state.mode, box };
    ask(question, (answer) => {
      latest = { ...answer, image: question.image };
      cards.dataset.question = JSON.stringify(question);
      drawBeliefs();
    });
  }

  function drawSeen() {
    const pen = seen.getContext("2d");
    const [left, top, width, height] = shares();
    const [w, v] = [input.naturalWidth, input.naturalHeight];
    Object.assign(seen, { width: w, height: v, className: w <= SMALL_IMAGE ? "pixels" : "" });
    const box = [left * w, top * v, width * w, height * v];
    if (state.mode === "crop") {
      pen.drawImage(input, ...box, 0, 0, w, v);
    } else {
      pen.drawImage(input, 0, 0);
      pen.fillStyle = "#808080";
      pen.fillRect(...box);
    }
  }

  function drawBeliefs() {
    if (!latest) return;
    const example = config.examples[latest.image];
    const label = { 0: "absent", 1: "present" }[example.labels[state.concept]] ?? "unknown";
    const species = example.truth === null ? "" : ` in this ${config.classes[example.truth]}`;
    truth.replaceChildren("True label: ", h("b", {}, label), species);
    cards.replaceChildren(...latest.models.map(card));
    leastCertain.replaceChildren(...latest.models.map(doubts));
  }

  function card({ before, after }, index) {
    const { name, colour } = config.methods[index];
    const reading = (title, was, is) =>
      h("div", { class: `reading ${title}` },
        h("div", { class: "spread" }, h("span", { class: "soft" }, title), h("span", {}, number(was), "→", number(is))),
        bar(is, colour, was));
    const j = state.concept;
    return h("section", { class: "card" },
      h("b", {}, name),
      reading("probability", before.probs[j], after.probs[j]),
      reading("uncertainty", unsure(before, j, index), unsure(after, j, index)));
  }

  function doubts({ after }, index) {
    const rows = descending(after.uncertainty).slice(0, 3).map((k) =>
      h("div", { class: "spread doubt" }, h("span", {}, spoken(config.concepts[k])), number(unsure(after, k, index))));
    return h("section", { class: "card" }, h("b", {}, config.methods[index].name), rows);
  }

  function unsure(belief, concept, model) {
    const [low, high] = config.ranges[model];
    return clamp((belief.uncertainty[concept] - low) / (high - low), 0, 1);
  }

  // Start on a concept that the first image has, near the middle of the list and of the bird.
  const present = [...config.concepts.keys()].filter((j) => config.examples[0].labels[j] === 1);
  chooseConcept(present[Math.floor(present.length / 2)] ?? 0);
  update();

  // The bars come straight after the picture, so that a phone shows both during a drag.
  return [
    imageChooser(config, (index) => {
      state.image = index;
      update();
    }),
    h("div", { class: "row" },
      chooser("How to change the image", ["Block", "Crop"], (index) => {
        state.mode = ["block", "crop"][index];
        update();
      }),
      h("label", {}, "Concept ", concepts)),
    h("div", { class: "pair" },
      h("figure", {}, stage, h("figcaption", { class: "soft" }, "Drag the box, or its dot")),
      h("figure", {}, seen, h("figcaption", { class: "soft" }, "What the models see"))),
    answers(cards),
    truth,
    h("div", { class: "soft" }, "Each pair reads: whole image → changed image. A tick marks the first. Arrow keys move the box too, and with Shift resize it."),
    h("div", {}, "Least certain now:"),
    leastCertain,
  ];
}

function answerOffline(config, { networks, pixels, size }) {
  const predictors = networks.map(conceptPredictor);
  const images = pixels.map(unpack);
  const plain = [];
  return ({ image, mode, box }) => {
    plain[image] ??= predictors.map((predict) => predict(images[image], size));
    const changed = { block, crop }[mode](images[image], size, box);
    return { models: predictors.map((predict, m) => ({ before: plain[image][m], after: predict(changed, size) })) };
  };
}
