// What a narrow page needs beyond CSS, which cannot ask whether a table fits.
document.addEventListener("DOMContentLoaded", () => {
  const article = document.querySelector("article.bd-article");
  const tables = [...(article?.querySelectorAll("table:has(thead)") ?? [])];

  for (const table of tables) {
    const headings = [...table.tHead.rows[0].cells].map((cell) => cell.textContent.trim());
    for (const row of table.tBodies[0]?.rows ?? []) {
      [...row.cells].forEach((cell, column) => (cell.dataset.heading = headings[column] ?? ""));
    }
  }

  // Three columns on a phone leave a long sentence a word or two for each line.
  function isCramped(table) {
    const hasProse = [...table.querySelectorAll("td")].some((cell) => cell.textContent.length > 90);
    return article.clientWidth < 500 && table.rows[0].cells.length > 2 && hasProse;
  }

  // A table that is too wide first wraps its cells. If that is not enough, each row becomes a card.
  function fit(table) {
    const tooWide = () => table.parentElement.scrollWidth > table.parentElement.clientWidth + 1;
    table.classList.remove("cpo-tight", "cpo-cards");
    if (tooWide()) table.classList.add("cpo-tight");
    if (tooWide() || isCramped(table)) table.classList.add("cpo-cards");
  }

  tables.forEach(fit);

  // Maths and plots are drawn late, and move a section that a link has led to. So we hold it in
  // place until the reader takes over. After Back or a reload, the browser knows better.
  const target = location.hash && document.getElementById(decodeURIComponent(location.hash.slice(1)));
  if (target && performance.getEntriesByType("navigation")[0]?.type === "navigate") {
    const holder = new ResizeObserver(() => target.scrollIntoView({ behavior: "instant" }));
    holder.observe(article);
    for (const input of ["wheel", "touchstart", "pointerdown", "keydown", "hashchange"]) {
      addEventListener(input, () => holder.disconnect(), { once: true, capture: true, passive: true });
    }
  }

  // A table's own size changes when its maths is drawn, or the folded cell that holds it is opened.
  const observer = new ResizeObserver(() => requestAnimationFrame(() => tables.forEach(fit)));
  tables.forEach((table) => observer.observe(table.parentElement));

  // The theme leaves the Contents drawer over the text that a tap has led to.
  document.querySelector(".bd-sidebar-secondary")?.addEventListener("click", ({ target }) => {
    if (!target.closest("a")) return;
    document.querySelectorAll("input.sidebar-toggle").forEach((toggle) => (toggle.checked = false));
  });
});
