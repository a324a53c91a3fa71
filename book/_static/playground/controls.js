// Joins the playground's controls to its models and its pictures.
"use strict";

(() => {
  const { STEPS, Race, flip, makePoints } = Learning;
  const { ConceptMap, drawChart, nearest, neighbour } = Drawing;
  const STEP_MILLISECONDS = 1000 / 60;
  const MOST_STEPS_A_FRAME = 4;
  const STEPS_A_RECORD = 4;
  const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
  const CONCEPT_NAMES = ["Inside the circle", "Above the wave"];
  const percent = (share) => `${Math.round(100 * share)}%`;
  const SLIDERS = {
    flipRate: { values: [0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45], text: percent },
    lambda: { values: [0, 0.3, 1, 2, 3, 5, 10, 30, 100], text: String },
    randint: { values: [0, 0.1, 0.25, 0.5, 0.75], text: (rate) => (rate ? percent(rate) : "off") },
  };

  const root = document.querySelector(".cpo-playground");
  const find = (selector) => root.querySelector(selector);
  const field = (name) => find(`[name="${name}"]`);
  const maps = [...root.querySelectorAll("canvas")].map((canvas) => new ConceptMap(canvas));

  const settings = { seed: 1 };
  const ESTIMATORS = [...field("estimator").options].map((option) => option.value);
  let race, history, end, written;
  let chosen = null; // The point under the pointer or the keyboard's cursor, and its concept.
  let paused = matchMedia("(prefers-reduced-motion: reduce)").matches;
  let wasReset = false; // Reset holds the run at step 0 only until the reader changes something.
  let inView = false;
  let frame = null;

  const training = () => !paused && !wasReset && race.steps < end;
  const announce = (text) => (find(".announcement").textContent = text);

  function restart(points) {
    race = new Race(settings, points);
    history = [{ step: 0, scores: race.scores() }];
    end = STEPS;
    if (!points) chosen = null;
    showSettings();
    writeAddress();
    refresh();
  }

  /** The page's address holds the settings and the reader's own flips, so that it repeats a run. */
  function writeAddress() {
    const drawn = makePoints(settings.seed, settings.flipRate).flatMap((point) => point.labels);
    const labels = race.points.flatMap((point) => point.labels);
    const flips = [...labels.keys()].filter((n) => labels[n] !== drawn[n]);
    const query = new URLSearchParams({ ...settings, ...(flips.length && { flips: flips.join("-") }) });
    window.history.replaceState(null, "", `?${query}${location.hash}`);
    written = location.search;
  }

  /** Takes from the address whatever the controls could have set, and returns the points. */
  function readAddress() {
    const query = new URLSearchParams(location.search);
    const allowed = { estimator: ESTIMATORS, halveBce: [true, false] };
    for (const [name, { values }] of Object.entries(SLIDERS)) allowed[name] = values;
    for (const [name, values] of Object.entries(allowed)) {
      settings[name] = values.find((value) => String(value) === query.get(name)) ?? settings[name];
    }
    settings.seed = seedFrom(query.get("seed"));
    const points = makePoints(settings.seed, settings.flipRate);
    for (const n of new Set(query.get("flips")?.match(/\d+/g)?.map(Number))) {
      if (n < 2 * points.length) flip(points[Math.floor(n / 2)], n % 2);
    }
    return points;
  }

  const seedFrom = (text) => (/^[1-9]\d{0,3}$/.test(text) ? Number(text) : settings.seed);

  function advance(steps) {
    for (let count = 0; count < steps && race.steps < end; count++) race.step();
    // The last entry is always the present. It stays once it is far enough from the one before.
    if (history.length > 1 && history.at(-1).step - history.at(-2).step < STEPS_A_RECORD) {
      history.pop();
    }
    history.push({ step: race.steps, scores: race.scores() });
    if (race.steps === end) announceScores();
  }

  function announceScores() {
    const { bce, cpo } = race.scores();
    const both = (score) => `BCE ${percent(bce[score])}, CPO ${percent(cpo[score])}`;
    announce(`Step ${race.steps}. Task: ${both("task")}. Concepts: ${both("concept")}.`);
  }

  /** Draws the present, and asks for a frame only if there is training for someone to see. */
  function refresh(since = performance.now()) {
    draw();
    cancelAnimationFrame(frame);
    if (training() && inView) frame = requestAnimationFrame((now) => animate(since, now));
  }

  /** Keeps one pace on fast screens and slow ones. */
  function animate(since, now) {
    const due = Math.round((now - since) / STEP_MILLISECONDS);
    if (due < 1) {
      frame = requestAnimationFrame((later) => animate(since, later));
      return;
    }
    advance(Math.min(due, MOST_STEPS_A_FRAME));
    refresh(now);
  }

  function draw() {
    const wrongLabels = ({ labels, truth }) => labels.filter((label, j) => label !== truth[j]);
    const wrong = race.points.flatMap(wrongLabels).length;
    for (const map of maps) map.draw(race, chosen?.concept === map.concept && chosen.point);
    for (const chart of root.querySelectorAll(".chart")) drawChart(chart, history, end);
    for (const method of ["bce", "cpo"]) {
      find(`.repeats.${method}`).textContent = `${race[method].repeats(race.points)} of ${wrong}`;
    }
    find(".steps").textContent = race.steps;
    field("play").textContent = training() ? "Pause" : "Play";
  }

  function showSettings() {
    for (const [name, { values, text }] of Object.entries(SLIDERS)) {
      Object.assign(field(name), { max: values.length - 1, value: values.indexOf(settings[name]) });
      field(name).setAttribute("aria-valuetext", text(settings[name]));
      field(name).parentElement.querySelector("b").textContent = text(settings[name]);
    }
    field("estimator").value = settings.estimator;
    field("seed").value = settings.seed;
    field("halveBce").checked = settings.halveBce;
    for (const method of ["bce", "cpo"]) {
      find(`.weight.${method}`).textContent = `λ = ${race[method].recipe.lambda}`;
    }
    const matches = (preset) => Object.entries(preset.settings).every(([k, v]) => settings[k] === v);
    const current = PRESETS.find(matches);
    PRESETS.forEach((preset, n) => {
      find(".presets").children[n].setAttribute("aria-pressed", preset === current);
    });
    find(".point").textContent =
      current?.point ?? "These are your own settings. Each change starts the training again.";
  }

  function change(name, value) {
    settings[name] = value;
    wasReset = false;
    restart(name === "flipRate" || name === "seed" ? undefined : race.points);
  }

  function choose(point, concept) {
    if (point === chosen?.point && concept === chosen?.concept) return;
    chosen = point && { point, concept };
    if (!training()) draw();
  }

  function announceChosen() {
    const { point, concept } = chosen;
    const label = point.labels[concept];
    const verdict = label === point.truth[concept] ? "right" : "wrong";
    announce(
      `Point at ${point.x.toFixed(2)}, ${point.y.toFixed(2)}. ${CONCEPT_NAMES[concept]}? ` +
        `Labelled ${label ? "yes" : "no"}, which is ${verdict}.`,
    );
  }

  function flipChosen() {
    flip(chosen.point, chosen.concept);
    end = Math.max(end, race.steps + STEPS / 2);
    wasReset = false;
    announceChosen();
    writeAddress();
    refresh();
  }

  function listenToMap(map) {
    const { canvas, concept } = map;
    const chooseNearest = (place) => choose(nearest(race.points, place), concept);
    canvas.addEventListener("pointermove", (event) => {
      if (event.pointerType === "mouse") chooseNearest(map.place(event));
    });
    canvas.addEventListener("pointerleave", () => {
      if (!canvas.matches(":focus-visible")) choose(null);
    });
    let byMouse = true;
    canvas.addEventListener("pointerdown", (event) => (byMouse = event.pointerType === "mouse"));
    canvas.addEventListener("click", (event) => {
      chooseNearest(map.place(event));
      flipChosen();
      if (!byMouse) choose(null); // A finger never leaves, so its ring would stay over the hole.
    });
    canvas.addEventListener("focus", () => {
      if (!canvas.matches(":focus-visible")) return;
      chooseNearest(chosen?.point ?? { x: 0, y: 0 });
      announceChosen();
    });
    canvas.addEventListener("blur", () => choose(null));
    canvas.addEventListener("keydown", (event) => {
      const flips = event.key === "Enter" || event.key === " ";
      if (event.altKey || event.ctrlKey || event.metaKey || !(flips || event.key in ARROWS)) return;
      event.preventDefault();
      event.stopPropagation(); // The theme may turn the page on an arrow key.
      chooseNearest(chosen?.point ?? { x: 0, y: 0 });
      if (flips) return flipChosen();
      choose(neighbour(race.points, chosen.point, ARROWS[event.key]), concept);
      announceChosen();
    });
  }

  function listenToControls() {
    for (const preset of PRESETS) {
      const button = Object.assign(document.createElement("button"), { textContent: preset.name });
      find(".presets").append(button);
      button.addEventListener("click", () => {
        Object.assign(settings, preset.settings);
        paused = wasReset = false;
        restart();
      });
    }
    for (const [name, { values }] of Object.entries(SLIDERS)) {
      field(name).addEventListener("input", ({ target }) => change(name, values[target.value]));
    }
    field("estimator").addEventListener("change", ({ target }) => change("estimator", target.value));
    field("halveBce").addEventListener("change", ({ target }) => change("halveBce", target.checked));
    field("reseed").addEventListener("click", () => change("seed", (settings.seed % 9999) + 1));
    field("seed").addEventListener("change", ({ target }) => change("seed", seedFrom(target.value)));
    field("play").addEventListener("click", () => {
      paused = training();
      wasReset = false;
      if (race.steps === end) end += STEPS;
      refresh();
    });
    field("step").addEventListener("click", () => {
      paused = true;
      if (race.steps === end) end += STEPS;
      advance(1);
      announceScores();
      refresh();
    });
    field("reset").addEventListener("click", () => {
      wasReset = true;
      restart();
    });
  }

  function measure() {
    for (const map of maps) map.measure();
    draw();
  }

  maps.forEach(listenToMap);
  listenToControls();
  Object.assign(settings, PRESETS[0].settings);
  restart(readAddress());
  // After Back, a browser may fill in the controls as it remembers them.
  addEventListener("pageshow", showSettings);
  addEventListener("popstate", () => location.search !== written && restart(readAddress()));
  new ResizeObserver(measure).observe(maps[0].canvas);
  new MutationObserver(measure).observe(document.documentElement, {
    attributeFilter: ["data-theme"],
  });
  new IntersectionObserver((entries) => {
    inView = entries.at(-1).isIntersecting;
    refresh();
  }).observe(find(".board"));
})();
