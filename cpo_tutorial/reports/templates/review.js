// The review on an audit's page: answers are kept in the browser, and saved as review.csv.
const bar = document.getElementById("bar");
const questions = [...document.querySelectorAll("fieldset")];
const nameOf = ({ dataset }) => JSON.stringify([dataset.image, dataset.concept]);
const choicesOf = (question) => [...question.querySelectorAll("input")];
const chosen = (question) => question.querySelector(":checked")?.value;

// What the command has read already, by cell, and when that was saved.
const readAt = Number(bar.dataset.reviewedAt);
const read = new Map(
  JSON.parse(bar.dataset.answered).map(([image, concept, label, truth]) => [
    JSON.stringify([image, concept]),
    { label, truth, saved: true },
  ]),
);
// Each answer has a key of its own, so that two tabs cannot write over each other.
const prefix = `cpo-review ${bar.dataset.table} `;
const unkept = new Map();

function keep(name, answer) {
  try {
    localStorage.setItem(prefix + name, JSON.stringify(answer));
  } catch {
    unkept.set(name, answer);
  }
}

function stored() {
  try {
    return Object.entries(localStorage);
  } catch {
    return [];
  }
}

function answers() {
  // Version 1 kept all of a table's answers under one key, and without their labels.
  const [, older = "{}"] = stored().find(([key]) => key === `cpo-review-${bar.dataset.labels}`) ?? [];
  const first = Object.entries(JSON.parse(older)).map(([name, truth]) => [name, { label: "", truth }]);
  const kept = stored()
    .filter(([key]) => key.startsWith(prefix))
    .map(([key, value]) => [key.slice(prefix.length), JSON.parse(value)]);
  const own = [...kept, ...unkept].filter(([name, answer]) => !isOutdated(answer, read.get(name)));
  return new Map([...first, ...read, ...own]);
}

// The newest answer stands. One that is in no file yet gives way only if it is "cannot tell".
function isOutdated(answer, inFile) {
  return inFile !== undefined && (answer.at ?? 0) < readAt && (answer.saved || answer.truth === "");
}

function show() {
  const all = answers();
  for (const question of questions) {
    for (const choice of choicesOf(question)) choice.checked = choice.value === all.get(nameOf(question))?.truth;
  }
  const open = [...new Set(questions.map(nameOf))].filter((name) => !read.has(name));
  const done = open.filter((name) => all.has(name)).length;
  const unsaved = [...all.values()].filter((answer) => !answer.saved).length;
  document.getElementById("count").textContent = `${done} of ${open.length} answered.`;
  document.getElementById("unsaved").textContent =
    (unsaved ? `${unsaved} not saved to a file yet.` : "") +
    (unkept.size ? " This browser will not keep them, so save before you leave." : "");
}

function focusOn(question) {
  question.closest("details")?.setAttribute("open", "");
  (question.querySelector(":checked") ?? choicesOf(question)[0]).focus({ preventScroll: true });
  question.closest("figure").scrollIntoView({ block: "nearest" });
}

questions.forEach((question, number) => {
  for (const choice of choicesOf(question)) choice.name = `question-${number}`;
  question.addEventListener("change", () => {
    keep(nameOf(question), { label: question.dataset.label, truth: chosen(question), at: Date.now() });
    show();
  });
  question.addEventListener("keydown", (event) => {
    const choice = choicesOf(question).find(({ dataset }) => dataset.key === event.key.toUpperCase());
    if (!choice || event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
    event.preventDefault();
    choice.click();
    if (number + 1 < questions.length) focusOn(questions[number + 1]);
  });
});
addEventListener("storage", show);
addEventListener("beforeunload", (event) => {
  if ([...unkept.values()].some((answer) => !answer.saved)) event.preventDefault();
});
show();

document.getElementById("next").addEventListener("click", () => {
  const first = questions.find((question) => chosen(question) === undefined);
  if (first) focusOn(first);
});

document.getElementById("save").addEventListener("click", () => {
  const all = answers();
  const rows = [...all].map(([name, { label, truth }]) => [...JSON.parse(name), label, truth]);
  for (const question of questions) {
    const { image, concept, label, asked } = question.dataset;
    const isListed = rows.some((row) => row[0] === image && row[1] === concept);
    if (asked !== undefined && !isListed) rows.push([image, concept, label, ""]);
  }
  const quoted = (cell) => `"${cell.replaceAll('"', '""')}"`;
  const lines = [["image", "concept", "label", "truth"], ...rows].map((row) => row.map(quoted).join(","));
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([`\ufeff${lines.join("\r\n")}\r\n`], { type: "text/csv" }));
  link.download = "review.csv";
  link.click();
  for (const [name, answer] of all) if (!answer.saved) keep(name, { ...answer, saved: true });
  show();
});
