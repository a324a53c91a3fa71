// Where a model looks for a concept, and what a block there does. Every answer is in the config.
function draw(config) {
  const { places, side, size } = config;
  const percent = (pixels) => `${(100 * pixels) / size}%`;
  let bird;
  const slider = (name, value) =>
    h("input", { type: "range", min: 0, max: places.length - 1, value, oninput: update, "aria-label": name });
  const [across, down] = [slider("Block, from left to right", places.length - 1), slider("Block, from top to bottom", 0)];
  const picture = h("img", { class: "pixels", alt: "A toy bird", draggable: "false" });
  const block = h("div", { style: `position:absolute;background:#808080;width:${percent(side)};height:${percent(side)}` });
  const ring = h("div", { class: "ring" });
  const stage = h("div", { class: "stage looks", onpointerdown: move, onpointermove: (event) => event.buttons && move(event) }, picture, block, ring);
  const concept = h("select", { "aria-label": "Concept", onchange: update });
  const readings = h("div", { class: "column", style: "flex:1 1 220px" });

  function move({ clientX, clientY }) {
    const box = stage.getBoundingClientRect();
    const nearest = (share) => Math.round((share * size - side / 2) / (places[1] - places[0]));
    across.value = nearest((clientX - box.left) / box.width);
    down.value = nearest((clientY - box.top) / box.height);
    update();
  }

  function choose(index) {
    bird = config.birds[index];
    picture.src = bird.url;
    concept.replaceChildren(...bird.concepts.map((name) => h("option", {}, spoken(name))));
    concept.selectedIndex = bird.concepts.findIndex((name) => name.startsWith("wing"));
    update();
  }

  function update() {
    const j = concept.selectedIndex;
    const [x, y] = [across.valueAsNumber, down.valueAsNumber], at = 1 + y * places.length + x;
    Object.assign(block.style, { left: percent(places[x]), top: percent(places[y]) });
    const [left, top] = bird.looks[at][j];
    Object.assign(ring.style, { left: percent(left), top: percent(top) });
    readings.replaceChildren(...Object.entries(bird.probs).map(([name, probs]) =>
      h("div", { class: "reading" },
        h("div", { class: "spread" }, h("span", {}, name), number(probs[at][j] / 100)),
        bar(probs[at][j] / 100, config.colour, probs[0][j] / 100))),
      h("div", { class: "soft" }, "The probability of the concept. A tick marks it without the block."));
  }

  choose(0);
  const labelled = (name, input) => h("label", { class: "row unbroken dial" }, h("span", {}, name), input);
  const thumbnails = config.birds.map(({ url }, n) => h("img", { src: url, alt: `Bird ${n + 1}` }));
  return [
    h("div", { class: "row" }, chooser("Choose a bird", thumbnails, choose), concept),
    h("div", { class: "row centred" }, stage, readings),
    labelled("Across", across),
    labelled("Down", down),
  ];
}

const answerOffline = () => null;
