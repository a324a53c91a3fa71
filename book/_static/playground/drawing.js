// The playground's pictures: a map of one concept under one model, and a chart of one score.
"use strict";

const Drawing = (() => {
  const { RADIUS, lattice, range, sigmoid, wave } = Learning;
  const SIDE = 57;
  const GROUND = lattice(SIDE, 1);
  const TURN = 2 * Math.PI;

  /** Where the logits cross zero, as line segments in grid units (marching squares). */
  function boundary(logits) {
    const segments = [];
    for (let row = 0; row < SIDE - 1; row++) {
      for (let column = 0; column < SIDE - 1; column++) {
        const n = row * SIDE + column;
        const [a, b, c, d] = [logits[n], logits[n + 1], logits[n + SIDE + 1], logits[n + SIDE]];
        if (a > 0 !== b > 0) segments.push([column + a / (a - b), row]);
        if (b > 0 !== c > 0) segments.push([column + 1, row + b / (b - c)]);
        if (c > 0 !== d > 0) segments.push([column + d / (d - c), row + 1]);
        if (d > 0 !== a > 0) segments.push([column, row + a / (a - d)]);
      }
    }
    return segments; // A cell is crossed an even number of times, so the ends come in pairs.
  }

  class ConceptMap {
    constructor(canvas) {
      this.canvas = canvas;
      this.method = canvas.dataset.method;
      this.concept = Number(canvas.dataset.concept);
      this.logits = new Float64Array(GROUND.length);
      this.shade = new ImageData(SIDE, SIDE);
      this.stencil = Object.assign(document.createElement("canvas"), { width: SIDE, height: SIDE });
    }

    /** Reads the size and the theme's colours, which is too slow to do in every frame. */
    measure() {
      const style = getComputedStyle(this.canvas);
      this.colour = style.color;
      [this.ink, this.paper, this.wrong] = ["--ink", "--paper", "--wrong"].map((name) =>
        style.getPropertyValue(name),
      );
      this.size = this.canvas.clientWidth;
      this.canvas.width = this.canvas.height = this.size * Math.min(devicePixelRatio, 2);
    }

    pixel(x, y) {
      return [((x + 1) / 2) * this.size, ((1 - y) / 2) * this.size];
    }

    /** The place in the square that a pointer is over. */
    place({ clientX, clientY }) {
      const { left, top, width, height } = this.canvas.getBoundingClientRect();
      return { x: (2 * (clientX - left)) / width - 1, y: 1 - (2 * (clientY - top)) / height };
    }

    draw(race, chosen) {
      if (!this.size) return;
      const pen = this.canvas.getContext("2d");
      const scale = this.canvas.width / this.size;
      pen.setTransform(scale, 0, 0, scale, 0, 0);
      pen.clearRect(0, 0, this.size, this.size);
      pen.lineCap = pen.lineJoin = "round";
      this.drawBelief(pen, race[this.method]);
      this.drawTruth(pen);
      this.drawPulls(pen, race[this.method], race.points);
      this.drawLabels(pen, race.points);
      if (chosen) this.drawCursor(pen, chosen);
    }

    drawBelief(pen, learner) {
      const cell = this.size / (SIDE - 1);
      GROUND.forEach((point, n) => {
        this.logits[n] = learner.logit(point, this.concept);
        this.shade.data[4 * n + 3] = 88 * sigmoid(2 * this.logits[n]);
      });
      this.stencil.getContext("2d").putImageData(this.shade, 0, 0);
      pen.drawImage(this.stencil, -cell / 2, -cell / 2, this.size + cell, this.size + cell);
      pen.globalCompositeOperation = "source-in";
      pen.fillStyle = pen.strokeStyle = this.colour;
      pen.fillRect(0, 0, this.size, this.size);
      pen.globalCompositeOperation = "source-over";

      pen.beginPath();
      boundary(this.logits).forEach(([column, row], end) => {
        pen[end % 2 ? "lineTo" : "moveTo"](column * cell, row * cell);
      });
      pen.lineWidth = 1.8;
      pen.stroke();
    }

    drawTruth(pen) {
      pen.beginPath();
      if (this.concept === 0) pen.arc(...this.pixel(0, 0), (RADIUS * this.size) / 2, 0, TURN);
      else range(41, (n) => n / 20 - 1).forEach((x) => pen.lineTo(...this.pixel(x, wave(x))));
      pen.save();
      pen.setLineDash([3, 4]);
      Object.assign(pen, { strokeStyle: this.ink, lineWidth: 1, globalAlpha: 0.7 }).stroke();
      pen.restore();
    }

    drawPulls(pen, learner, points) {
      if (learner.recipe.lambda === 0) return;
      pen.save();
      Object.assign(pen, { fillStyle: this.ink, globalAlpha: 0.2 });
      for (const point of points) {
        const radius = 0.05 * this.size * Math.sqrt(learner.pull(point, this.concept));
        pen.beginPath();
        pen.arc(...this.pixel(point.x, point.y), radius, 0, TURN);
        pen.fill();
      }
      pen.restore();
    }

    drawLabels(pen, points) {
      const radius = 1.2 + this.size / 190;
      for (const { x, y, labels, truth } of points) {
        const [left, top] = this.pixel(x, y);
        const wrong = labels[this.concept] !== truth[this.concept];
        pen.beginPath();
        if (wrong) {
          for (const [dx, dy] of [[0, -1], [1, 0], [0, 1], [-1, 0]]) {
            pen.lineTo(left + 1.65 * radius * dx, top + 1.65 * radius * dy);
          }
          pen.closePath();
        } else {
          pen.arc(left, top, radius, 0, TURN);
        }
        pen.strokeStyle = wrong ? this.wrong : this.ink;
        pen.fillStyle = labels[this.concept] ? pen.strokeStyle : this.paper;
        pen.lineWidth = wrong ? 1.4 : 0.9;
        pen.fill();
        pen.stroke();
      }
    }

    drawCursor(pen, { x, y }) {
      pen.beginPath();
      pen.arc(...this.pixel(x, y), 9, 0, TURN);
      Object.assign(pen, { strokeStyle: this.paper, lineWidth: 5 }).stroke();
      Object.assign(pen, { strokeStyle: this.ink, lineWidth: 2 }).stroke();
    }
  }

  /** Draws one score of the history into a chart's polylines, which span 100 by 100. */
  function drawChart(chart, history, end) {
    const { score } = chart.dataset;
    for (const method of ["bce", "cpo"]) {
      const corners = history.map(({ step, scores }) => [
        (100 * step) / end,
        100 * (1 - scores[method][score]),
      ]);
      chart.querySelector(`polyline.${method}`).setAttribute("points", corners.join(" "));
      const latest = history.at(-1).scores[method][score];
      chart.querySelector(`b.${method}`).textContent = `${Math.round(100 * latest)}%`;
    }
    chart.querySelector(".end").textContent = end;
  }

  const least = (points, cost) => points.reduce((a, b) => (cost(b) < cost(a) ? b : a));

  function nearest(points, { x, y }) {
    return least(points, (point) => Math.hypot(point.x - x, point.y - y));
  }

  /** The point that an arrow key leads to. At the edge, that is the same point. */
  function neighbour(points, from, [dx, dy]) {
    const ahead = (point) => (point.x - from.x) * dx + (point.y - from.y) * dy;
    const aside = (point) => Math.abs((point.x - from.x) * dy - (point.y - from.y) * dx);
    const candidates = points.filter((point) => ahead(point) >= aside(point) && point !== from);
    return candidates.length ? nearest(candidates, from) : from;
  }

  return { ConceptMap, drawChart, nearest, neighbour };
})();
