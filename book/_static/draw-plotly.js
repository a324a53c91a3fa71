const SLIDER_KEYS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, Home: -Infinity, End: Infinity };

// Plotly's own sliders answer only to a pointer.
function giveKeys(plot, group, index) {
  function describe() {
    const { active, steps, currentvalue } = plot.layout.sliders[index];
    const name = currentvalue.prefix.replace(" = ", "");
    const aria = { label: name, valuemin: 0, valuemax: steps.length - 1, valuenow: active, valuetext: steps[active].label };
    for (const [key, value] of Object.entries(aria)) group.setAttribute(`aria-${key}`, value);
  }
  group.setAttribute("role", "slider");
  group.setAttribute("tabindex", 0);
  group.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey || !(event.key in SLIDER_KEYS)) return;
    event.preventDefault();
    event.stopPropagation(); // The theme may turn the page on an arrow key.
    const { active, steps } = plot.layout.sliders[index];
    const next = Math.max(0, Math.min(steps.length - 1, active + SLIDER_KEYS[event.key]));
    Plotly.update(plot, steps[next].args[0], { [`sliders[${index}].active`]: next }).then(describe);
  });
  plot.on("plotly_sliderchange", describe);
  describe();
}

for (const element of document.querySelectorAll(".cpo-plotly")) {
  const { data, layout, config } = JSON.parse(element.dataset.figure);
  // Or a swipe that starts on the chart would be taken for a drag, and not scroll the page.
  layout.dragmode = false;
  // Plotly would otherwise switch the page's MathJax to its own settings.
  Plotly.newPlot(element, data, layout, { ...config, typesetMath: false }).then((plot) => {
    plot.querySelectorAll(".slider-group").forEach((group, index) => giveKeys(plot, group, index));
  });
}
