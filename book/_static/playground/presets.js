// Each preset makes one point, which tests/browser/test_playground_learning.py holds over seeds.
"use strict";

const PRESETS = (() => {
  const usual = { flipRate: 0.3, lambda: 5, randint: 0.25, estimator: "gumbel", halveBce: false };
  const preset = (name, changes, point) => ({ name, settings: { ...usual, ...changes }, point });
  return [
    preset(
      "CPO helps",
      {},
      "30% of the labels are wrong. BCE bends its boundaries round most of them. " +
        "CPO gives in to fewer, and ends up the more accurate.",
    ),
    preset(
      "True labels",
      { flipRate: 0, lambda: 30 },
      "With no wrong label, both find the circle and the wave. Now flip a label near the middle " +
        "of the circle. At this large λ, one wrong label is usually enough to make a hole, for either loss.",
    ),
    preset(
      "Halve BCE’s λ",
      { halveBce: true },
      "The first preset again, but BCE gets half the λ, and that is enough to catch up. " +
        "Much of what CPO does is to pull less.",
    ),
    preset(
      "CPO does not help",
      { lambda: 100 },
      "At a very large λ, both learn nearly every wrong label by heart, and CPO is no more " +
        "accurate than BCE. It moves the collapse, and does not remove it.",
    ),
    preset(
      "A private code",
      { lambda: 0, randint: 0 },
      "At λ = 0 the labels are ignored, and the two models are one. The class is right, but the " +
        "concepts are only a code for it, which seldom matches their names.",
    ),
    preset(
      "RandInt",
      { lambda: 0, randint: 0.5 },
      "Still λ = 0, but half the time the class head is shown a label in place of the " +
        "prediction. That alone usually ties the concepts to their names.",
    ),
  ];
})();
