// The playground's data, model and training. Nothing here touches the page.
"use strict";

const Learning = (() => {
  const CONCEPTS = 2;
  const CLASSES = 2 ** CONCEPTS;
  const TRAINING_POINTS = 120;
  const REACH = 0.94;
  const STEPS = 400;
  const LEARNING_RATE = 0.03;
  const WEIGHT_DECAY = 0.002;
  // The frozen backbone: two grids of Gaussian bumps. The fine one can single out a point.
  const GRIDS = [
    { side: 4, width: 0.55 },
    { side: 15, width: 0.12 },
  ];
  const FEATURES = 1 + GRIDS.reduce((count, { side }) => count + side ** 2, 0);

  const sigmoid = (z) => 1 / (1 + Math.exp(-z));
  const logit = (p) => Math.log(p / (1 - p));
  const range = (count, make) => Array.from({ length: count }, (_, index) => make(index));

  /** Uniform numbers strictly between 0 and 1. Math.random takes no seed. */
  function randomStream(seed) {
    const modulus = 2 ** 31 - 1;
    let state = 1 + ((seed * 7919) ** 2 % (modulus - 1));
    const next = () => (state = (state * 48271) % modulus) / modulus;
    range(5, next);
    return next;
  }

  /** The truth, on the square from −1 to 1: inside the circle, and above the wave. */
  const RADIUS = 0.76;
  const wave = (x) => 0.28 * Math.sin(3 * x);
  const conceptsAt = (x, y) => [+(Math.hypot(x, y) < RADIUS), +(y > wave(x))];

  /** The bumps that reach a place, and a constant for the bias. The rest are left out. */
  function featuresAt(x, y) {
    const indices = [0];
    const values = [1];
    let index = 1;
    for (const { side, width } of GRIDS) {
      for (let bump = 0; bump < side ** 2; bump++, index++) {
        const dx = x + 1 - (2 * (bump % side)) / (side - 1);
        const dy = y + 1 - (2 * Math.floor(bump / side)) / (side - 1);
        const exponent = (dx * dx + dy * dy) / (2 * width * width);
        if (exponent < 5) {
          indices.push(index);
          values.push(Math.exp(-exponent) - Math.exp(-5));
        }
      }
    }
    return { indices: Uint16Array.from(indices), values: Float64Array.from(values) };
  }

  function pointAt(x, y) {
    const truth = conceptsAt(x, y);
    return { x, y, truth, target: 2 * truth[0] + truth[1], ...featuresAt(x, y) };
  }

  /** A square grid of points from −reach to reach, row by row from the top left. */
  function lattice(side, reach) {
    const place = (index) => reach * ((2 * index) / (side - 1) - 1);
    return range(side ** 2, (n) => pointAt(place(n % side), -place(Math.floor(n / side))));
  }

  const TEST_POINTS = lattice(32, REACH);

  /** Training points, far enough apart to tap, with a share of each concept's labels flipped. */
  function makePoints(seed, flipRate) {
    const random = randomStream(seed);
    const points = [];
    while (points.length < TRAINING_POINTS) {
      const [x, y] = range(2, () => REACH * (2 * random() - 1));
      if (points.every((other) => Math.hypot(other.x - x, other.y - y) > 0.11)) {
        const point = pointAt(x, y);
        points.push({ ...point, labels: [...point.truth] });
      }
    }
    for (let concept = 0; concept < CONCEPTS; concept++) {
      const queue = points.map((point) => [random(), point]).sort((a, b) => a[0] - b[0]);
      for (const [, point] of queue.slice(0, Math.round(flipRate * points.length))) {
        flip(point, concept);
      }
    }
    return points;
  }

  function flip(point, concept) {
    point.labels[concept] = 1 - point.labels[concept];
  }

  /** The slope of each concept loss in the logit z, for a label c and a uniform number u. */
  const SLOPES = {
    bce: (z, c) => sigmoid(z) - c,
    expected(z, c) {
      const miss = c - sigmoid(z);
      return -miss * Math.abs(miss);
    },
    sampled(z, c, u) {
      const gap = c - (z + logit(u) > 0);
      return -sigmoid(-gap * z) * gap;
    },
    gumbel(z, c, u) {
      const soft = sigmoid(z + logit(u));
      const gap = c - (soft > 0.5);
      return -sigmoid(-gap * z) * (gap - z * soft * (1 - soft));
    },
  };

  const MIDPOINTS = range(32, (n) => (n + 0.5) / 32);

  /** The slope on average over the draws, which would make the picture flicker. */
  function meanSlope(loss, z, c) {
    if (loss !== "gumbel") return SLOPES[loss === "sampled" ? "expected" : loss](z, c);
    // The slope jumps where the draw turns from 0 to 1, so each side is averaged by itself.
    const side = (from, width) =>
      MIDPOINTS.reduce((sum, t) => sum + width * SLOPES.gumbel(z, c, from + width * t), 0);
    const turn = sigmoid(-Math.max(-20, Math.min(z, 20)));
    return (side(0, turn) + side(turn, 1 - turn)) / MIDPOINTS.length;
  }

  // All weights lie in one array: a row for each concept, and then a row for each class.
  const HEAD = CONCEPTS * FEATURES;
  const WEIGHTS = HEAD + CLASSES * (CONCEPTS + 1);
  const headRow = (target) => HEAD + target * (CONCEPTS + 1);

  function conceptLogit(weights, { indices, values }, concept) {
    const row = concept * FEATURES;
    let z = 0;
    for (let n = 0; n < indices.length; n++) z += weights[row + indices[n]] * values[n];
    return z;
  }

  function classLogits(weights, concepts) {
    const logits = [];
    for (let target = 0; target < CLASSES; target++) {
      const row = headRow(target);
      let sum = weights[row + CONCEPTS];
      for (let j = 0; j < CONCEPTS; j++) sum += weights[row + j] * concepts[j];
      logits.push(sum);
    }
    return logits;
  }

  /** One step's luck: the concepts that RandInt reveals, and a number for each of CPO's draws. */
  function drawLuck(random, randint, points) {
    return {
      revealed: range(CONCEPTS, () => random() < randint),
      uniforms: points.map((point) => point.labels.map(() => random())),
    };
  }

  /** The gradient of task loss + λ · concept loss. Both are means, as in the package. */
  function gradient(weights, points, { loss, lambda }, { revealed, uniforms }) {
    const total = new Float64Array(WEIGHTS);
    points.forEach(({ indices, values, labels, target }, i) => {
      const logits = labels.map((_, j) => conceptLogit(weights, points[i], j));
      const shown = logits.map((z, j) => (revealed[j] ? labels[j] : sigmoid(z)));
      const odds = classLogits(weights, shown).map(Math.exp);
      const sum = odds.reduce((a, b) => a + b);
      const errors = odds.map((each, k) => (each / sum - (k === target)) / points.length);

      errors.forEach((error, k) => (total[headRow(k) + CONCEPTS] += error));
      for (let j = 0; j < CONCEPTS; j++) {
        const ofLabel = SLOPES[loss](logits[j], labels[j], uniforms[i][j]);
        let slope = (lambda * ofLabel) / (points.length * CONCEPTS);
        for (let k = 0; k < CLASSES; k++) {
          total[headRow(k) + j] += errors[k] * shown[j];
          if (!revealed[j]) slope += errors[k] * weights[headRow(k) + j] * shown[j] * (1 - shown[j]);
        }
        for (let n = 0; n < indices.length; n++) total[j * FEATURES + indices[n]] += slope * values[n];
      }
    });
    return total;
  }

  /**
   * A concept bottleneck model, and Adam's state. One seed gives one start, and one luck.
   * The recipe has `lambda`, `randint`, and `loss`: "bce", or one of CPO's estimators.
   */
  class Learner {
    constructor(seed, recipe) {
      this.recipe = recipe;
      this.random = randomStream(seed + 1000);
      this.weights = Float64Array.from(range(WEIGHTS, () => 0.2 * this.random() - 0.1));
      this.mean = new Float64Array(WEIGHTS);
      this.square = new Float64Array(WEIGHTS);
      this.steps = 0;
    }

    /** One step on all the points. */
    step(points, luck = drawLuck(this.random, this.recipe.randint, points)) {
      const { weights, mean, square } = this;
      const slopes = gradient(weights, points, this.recipe, luck);
      this.steps += 1;
      const [meanShare, squareShare] = [1 - 0.9 ** this.steps, 1 - 0.999 ** this.steps];
      for (let n = 0; n < WEIGHTS; n++) {
        const slope = slopes[n] + (n < HEAD ? WEIGHT_DECAY * weights[n] : 0);
        mean[n] = 0.9 * mean[n] + 0.1 * slope;
        square[n] = 0.999 * square[n] + 0.001 * slope * slope;
        const size = Math.sqrt(square[n] / squareShare) + 1e-8;
        weights[n] -= (LEARNING_RATE * mean[n]) / meanShare / size;
      }
    }

    logit(point, concept) {
      return conceptLogit(this.weights, point, concept);
    }

    /** The length of the mean gradient that one label's own loss gives the weights, before λ. */
    pull(point, concept) {
      const slope = meanSlope(this.recipe.loss, this.logit(point, concept), point.labels[concept]);
      return Math.abs(slope) * Math.hypot(...point.values);
    }

    /** Test accuracy of the class and of the concepts. */
    scores() {
      let [classes, concepts] = [0, 0];
      for (const point of TEST_POINTS) {
        const probs = point.truth.map((_, j) => sigmoid(this.logit(point, j)));
        const logits = classLogits(this.weights, probs);
        classes += logits[point.target] === Math.max(...logits);
        probs.forEach((prob, j) => (concepts += +(prob > 0.5) === point.truth[j]));
      }
      const count = TEST_POINTS.length;
      return { task: classes / count, concept: concepts / count / CONCEPTS };
    }

    /** How many of the wrong labels the model agrees with. */
    repeats(points) {
      let count = 0;
      for (const point of points) {
        point.labels.forEach((label, j) => {
          count += label !== point.truth[j] && label === +(this.logit(point, j) > 0);
        });
      }
      return count;
    }
  }

  /** BCE and CPO, side by side on the same points. */
  class Race {
    constructor(settings, points = makePoints(settings.seed, settings.flipRate)) {
      const { seed, lambda, randint, estimator, halveBce } = settings;
      this.points = points;
      this.bce = new Learner(seed, { loss: "bce", lambda: lambda / (halveBce ? 2 : 1), randint });
      this.cpo = new Learner(seed, { loss: estimator, lambda, randint });
    }

    get steps() {
      return this.bce.steps;
    }

    step() {
      this.bce.step(this.points);
      this.cpo.step(this.points);
    }

    scores() {
      return { bce: this.bce.scores(), cpo: this.cpo.scores() };
    }
  }

  return {
    FEATURES, LEARNING_RATE, RADIUS, STEPS, WEIGHT_DECAY,
    Learner, Race, drawLuck, flip, gradient, lattice, makePoints, range, sigmoid, wave,
  };
})();
