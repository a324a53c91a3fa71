const CLASSES_SHOWN = 5;

function draw(config, ask) {
  let image = 0;
  let corrections = [];
  let rows = [];

  const picture = h("img", { class: "portrait", alt: "The chosen image", onload: keepSharp });
  const verdict = h("div", { class: "verdict answer", "aria-live": "polite" });
  const classes = h("div", { class: "column classes answer" });
  const list = h("div", { class: "concepts", role: "group", "aria-label": "Concepts, most uncertain first" });
  const next = h("button", { onclick: reveal }, "Reveal the next label");
  const reset = h("button", { onclick: () => choose(image) }, "Start again");

  const labels = () => config.examples[image].labels;
  const nextConcept = () => config.orders[image].find((j) => corrections[j] === null && labels()[j] !== null);

  function choose(index) {
    image = index;
    corrections = config.concepts.map(() => null);
    picture.src = pictureOf(config, image);
    rows = config.concepts.map(conceptRow);
    list.replaceChildren(...config.orders[image].map((j) => rows[j].element));
    list.scrollTop = 0;
    update();
  }

  function conceptRow(name, j) {
    const prob = config.probs[image][j];
    const level = h("span", { class: "level" });
    const buttons = ["no", "yes"].map((word, value) =>
      h("button", { "aria-label": `${spoken(name)}: ${word}`, onclick: () => correct(j, value) }, word));
    function refresh() {
      const used = corrections[j] ?? prob;
      level.replaceChildren(bar(used, "currentColor", prob), number(used));
      buttons.forEach((button, value) => button.setAttribute("aria-pressed", corrections[j] === value));
    }
    refresh();
    return { refresh, element: h("div", { class: "concept" }, h("span", { class: "name" }, spoken(name)), level, buttons) };
  }

  // The same answer a second time takes it back.
  function correct(j, value) {
    corrections[j] = corrections[j] === value ? null : value;
    rows[j].refresh();
    update();
  }

  // Only the list scrolls, so the button stays under the reader's finger.
  function reveal() {
    const j = nextConcept();
    correct(j, labels()[j]);
    const row = rows[j].element;
    rows.forEach(({ element }) => element.classList.toggle("revealed", element === row));
    list.scrollTop = row.offsetTop - (list.clientHeight - row.offsetHeight) / 2;
  }

  function update() {
    next.disabled = nextConcept() === undefined;
    const question = { image, corrections: [...corrections] };
    ask(question, (answer) => {
      classes.dataset.question = JSON.stringify(question);
      drawClasses(answer.classes, config.examples[question.image].truth, question.corrections);
    });
  }

  function drawClasses(probs, truth, given) {
    const order = descending(probs);
    const shown = order.slice(0, CLASSES_SHOWN);
    if (truth !== null && !shown.includes(truth)) shown[CLASSES_SHOWN - 1] = truth;
    classes.replaceChildren(...shown.map((k) =>
      h("div", { "data-class": k },
        h("div", { class: "spread" }, h(k === truth ? "b" : "span", {}, config.classes[k], k === truth ? " (true)" : ""), number(probs[k])),
        bar(probs[k], "currentColor"))));
    const count = given.filter((value) => value !== null).length;
    const outcome = truth === null ? "" : order[0] === truth ? ": right" : ": wrong";
    verdict.replaceChildren(`With ${count} corrected, the model says `, h("b", {}, config.classes[order[0]]), outcome, ".");
  }

  choose(0);
  return [
    imageChooser(config, choose),
    h("div", { class: "row unbroken" }, picture, answers(classes)),
    verdict,
    h("div", { class: "soft" }, "Most uncertain first. Look at the picture, and answer one."),
    list,
    h("div", { class: "row" }, next, reset),
  ];
}

function answerOffline(config, head) {
  const [weight, bias] = [unpack(head.weight), unpack(head.bias)];
  return ({ image, corrections }) => {
    const concepts = config.probs[image].map((prob, j) => corrections[j] ?? prob);
    return { classes: softmax(linear(concepts, weight, bias)) };
  };
}
