// Sphinx cuts its excerpts from a page's source, where maths is still LaTeX.
const SIGNS = {
  beta: "β", gamma: "γ", lambda: "λ", pi: "π", rho: "ρ", sigma: "σ", theta: "θ", varepsilon: "ε",
  approx: "≈", ge: "≥", le: "≤", ne: "≠", times: "×", log: "log", ",": "",
};

// Simple maths is spelt out, and the rest left out.
function plainMaths(element) {
  const text = element.textContent.trim().slice(2, -2)
    .replace(/\\(?:text|operatorname)\{(.*?)\}/g, "$1")
    .replace(/\\([a-z]+|,)/g, (command, name) => SIGNS[name] ?? command)
    .replaceAll("_0", "₀");
  return element.tagName === "SPAN" && !/[\\{}^_]/.test(text) ? text : " … ";
}

const htmlToText = Search.htmlToText;
Search.htmlToText = (html, anchor) => {
  const page = new DOMParser().parseFromString(html, "text/html");
  page.querySelectorAll(".math").forEach((maths) => maths.replaceWith(plainMaths(maths)));
  page.querySelectorAll(".cpo-widget, .onlyprint, .bd-header-article, .cell details").forEach((part) => part.remove());
  return htmlToText(page.documentElement.outerHTML, anchor);
};
