for (const element of document.querySelectorAll(".cpo-plotly")) {
  const { data, layout, config } = JSON.parse(element.dataset.figure);
  // Or a swipe that starts on the chart would be taken for a drag, and not scroll the page.
  layout.dragmode = false;
  // Plotly would otherwise switch the page's MathJax to its own settings.
  Plotly.newPlot(element, data, layout, { ...config, typesetMath: false });
}
