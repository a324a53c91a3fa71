// The review on an audit's page: answers are kept in the browser, and saved as review.csv.
const bar = document.getElementById("bar");
const questions = [...document.querySelectorAll("fieldset")];
const store = `cpo-review-${bar.dataset.table}`;
const nameOf = ({ dataset }) => JSON.stringify([dataset.image, dataset.concept]);
const choicesOf = (question) => [...question.querySelectorAll("input")];
const chosen = (question) => question.querySelector(":checked")?.value;
let warning = "";

// Read anew for each change, so that two tabs do not erase each other's answers.
function kept(change = {}) {
  try {
    const answers = { ...JSON.parse(localStorage.getItem(store)), ...change };
    localStorage.setItem(store, JSON.stringify(answers));
    return answers;
  } catch {
    warning = " This browser will not keep them, so save before you leave.";
    return {};
  }
}

function count() {
  const done = questions.filter((question) => chosen(question) !== undefined).length;
  document.getElementById("count").textContent = `${done} of ${questions.length} answered.${warning}`;
}

function focusOn(question) {
  question.closest("details")?.setAttribute("open", "");
  (question.querySelector(":checked") ?? choicesOf(question)[0]).focus({ preventScroll: true });
  question.closest("figure").scrollIntoView({ block: "nearest" });
}

function choiceFor(question, key) {
  const choices = choicesOf(question);
  if (key === "?") return choices.at(-1);
  if (choices[0].value === "0") return choices[{ n: 0, 0: 0, y: 1, 1: 1 }[key.toLowerCase()]];
  return choices[Number(key) - 1];
}

const earlier = kept();
questions.forEach((question, number) => {
  for (const choice of choicesOf(question)) {
    choice.name = `question-${number}`;
    choice.checked = choice.value === earlier[nameOf(question)];
  }
  question.addEventListener("change", () => {
    kept({ [nameOf(question)]: chosen(question) });
    count();
  });
  question.addEventListener("keydown", (event) => {
    const choice = choiceFor(question, event.key);
    if (!choice || event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
    event.preventDefault();
    choice.click();
    if (number + 1 < questions.length) focusOn(questions[number + 1]);
  });
});
count();

document.getElementById("save").addEventListener("click", () => {
  const rows = [["image", "concept", "label", "truth"], ...JSON.parse(bar.dataset.answered)];
  for (const question of questions) {
    const { image, concept, label, asked } = question.dataset;
    if (asked !== undefined || chosen(question)) rows.push([image, concept, label, chosen(question) ?? ""]);
  }
  const quoted = (cell) => `"${cell.replaceAll('"', '""')}"`;
  const text = rows.map((row) => `${row.map(quoted).join(",")}\r\n`).join("");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([`\ufeff${text}`], { type: "text/csv" }));
  link.download = "review.csv";
  link.click();
});
