// One label's three pieces of evidence, as steps along a line of log-odds.
function draw(config) {
  const logit = (p) => Math.log(p / (1 - p));
  const signed = (value) => `${value < -0.05 ? "−" : "+"}${Math.abs(value).toFixed(1)}`;
  let [least, most] = [0, 0]; // The axis follows the steps, so that none of them leaves it.
  const place = (odds) => 1 + (97 * (odds - least)) / (most - least);

  function slider(name, min, max, step, value) {
    const input = h("input", { type: "range", min, max, step, value, oninput: update, style: "width:100%;color:inherit;accent-color:currentColor" });
    const shown = h("b", { class: "number" });
    return { input, shown, element: h("label", {}, h("span", { class: "spread" }, h("span", {}, name), shown), input) };
  }

  const votes = slider("Other birds of the species labelled yes", 0, config.others, 1, 9);
  const image = slider("Chance of yes, by the image alone", 0.05, 0.95, 0.05, 0.3);
  const rate = slider("Flip rate", 0.05, 0.45, 0.05, 0.3);
  const steps = h("div", { class: "column" });
  const verdict = h("div", { class: "verdict", "aria-live": "polite" });
  let label = 1;

  function step(name, from, to) {
    const [left, right] = [place(from), place(to)].sort((a, b) => a - b);
    const fill = h("span", { class: "fill", style: `position:absolute;left:${left}%;width:${right - left}%;min-width:${right - left > 1e-6 ? 6 : 0}px;background:${config.colours[+(to > from)]}` });
    const ticks = [h("span", { class: "tick", style: `left:${place(0)}%;opacity:0.45` })];
    return h("div", { class: "reading" },
      h("div", { class: "spread" }, h("span", {}, name), h("span", { class: "number", "data-value": to - from }, signed(to - from))),
      h("span", { class: "bar" }, fill, ticks));
  }

  function update() {
    const [yeses, seen, flips] = [votes, image, rate].map(({ input }) => input.valueAsNumber);
    votes.shown.textContent = `${yeses} of ${config.others}`;
    image.shown.textContent = seen.toFixed(2);
    rate.shown.textContent = flips.toFixed(2);
    const worth = logit(1 - flips);
    const byClass = (2 * yeses - config.others) * worth;
    const byImage = byClass + logit(seen);
    const total = byImage + (2 * label - 1) * worth;
    [least, most] = [Math.min(-1, byClass, byImage, total), Math.max(1, byClass, byImage, total)];
    steps.replaceChildren(
      step("the class", 0, byClass), step("plus the image", byClass, byImage), step("plus the label", byImage, total),
      step("makes the posterior log-odds", 0, total),
      h("div", { class: "spread soft" }, h("span", {}, "← absent"), h("span", {}, "log-odds, with a tick at 0"), h("span", {}, "present →")));
    const chance = 1 / (1 + Math.exp(-total));
    const agrees = (total > 0) === (label === 1);
    const fate = Math.abs(total) < 1e-9 ? "It is a tie." : `The label ${agrees ? "stands" : "is overruled"}.`;
    verdict.replaceChildren("The chance that the concept is present is ", h("b", {}, number(chance)), `. ${fate}`);
  }

  const said = chooser("This bird's label", ["labelled yes", "labelled no"], (index) => {
    label = 1 - index;
    update();
  });
  update();
  return [said, votes.element, image.element, rate.element, steps, verdict];
}

// It is all arithmetic, so it asks nothing.
const answerOffline = () => null;
