function draw(config) {
  const last = config.positions.length - 1;
  const dial = h("input", { type: "range", min: 0, max: last, value: Math.max(0, last - 1), oninput: update });
  const rate = h("b", { class: "number" });
  const heaviest = config.weights.length - 1;
  const knob = h("input", { type: "range", min: 0, max: heaviest, value: Math.max(0, heaviest - 1), oninput: update });
  const weight = h("b", { class: "number" });
  const labels = h("div", { class: "labels" });
  const tally = h("div", { class: "soft tally late", "aria-live": "polite" });
  const cards = h("div", { class: "cards wide" });

  const groups = new Map();
  config.concepts.forEach((name, j) => {
    const [group, value] = name.split("::");
    groups.set(group, [...(groups.get(group) ?? []), { value, j }]);
  });

  function chip(value, label, isWrong) {
    const title = `labelled ${label ? "present" : "absent"}${isWrong ? ", wrongly" : ""}`;
    return h("span", { class: `chip ${label ? "on" : "off"} ${isWrong ? "wrong" : ""}`, title }, value);
  }

  function update() {
    const position = config.positions[dial.valueAsNumber];
    const w = knob.valueAsNumber;
    weight.textContent = knob.ariaValueText = `${config.weights[w]}`;
    // As many flips as the rate leads one to expect, in a fixed order, so each step adds some.
    const wrong = config.turns.map((turn) => turn < Math.round(position.rate * config.turns.length));
    rate.textContent = dial.ariaValueText = `${Math.round(100 * position.rate)}%`;
    labels.replaceChildren(...[...groups].flatMap(([group, members]) => [
      h("span", { class: "soft" }, group),
      h("span", {}, members.map(({ value, j }) => chip(value, config.truth[j] !== wrong[j], wrong[j]))),
    ]));
    tally.textContent = `Filled means labelled present. Wrong labels, marked ✕: ${wrong.filter(Boolean).length} of ${wrong.length}.`;
    cards.replaceChildren(...config.scores.map((score, s) =>
      h("section", { class: "card" }, h("b", {}, score), config.methods.map(({ name, colour }, m) =>
        h("div", { class: "reading" },
          h("div", { class: "spread" }, h("span", {}, name),
            h("span", { class: "number" }, number(position.means[w][s][m]), h("span", { class: "soft" }, `±${position.spreads[w][s][m].toFixed(2)}`))),
          bar(position.means[w][s][m], colour, config.positions[0].means[w][s][m]))))));
  }

  update();
  return [
    h("label", { class: "row unbroken dial" }, h("span", {}, "Flip rate"), dial, rate),
    h("div", { class: "row centred late" }, h("img", { class: "portrait", src: config.picture, alt: `A drawn ${config.species}` }), labels),
    tally,
    ...(heaviest ? [h("label", { class: "row unbroken dial" }, h("span", {}, "Weight λ"), knob, weight)] : []),
    cards,
    h("div", { class: "soft" }, `Mean ± standard deviation of ${config.seeds} seeds. A tick marks the score at the lowest rate${heaviest ? ", with the same λ" : ""}.`),
  ];
}

// Everything that the dial shows is in its config, so it asks nothing.
const answerOffline = () => null;
