const PATIENCE_MS = 1000;
const NO_ANSWER = "Waiting for the kernel. If a cell is running, let it finish. If the kernel was restarted, run this cell again.";

// Asks Python, one question at a time. During a drag only the latest is kept waiting.
function render({ model, el }) {
  const view = Math.random().toString(36);
  const host = h("div", { class: "cpo-widget" });
  let asked = null;
  let waiting = null;
  let imageAnswered = null;
  let timer = null;

  // A notice marks the answer on show as stale. An empty one takes the mark away.
  function notify(text) {
    host.toggleAttribute("data-stale", text !== "");
    host.shadowRoot.querySelector(".notice").textContent = text;
  }

  // An answer about one image is never shown beside another, however briefly.
  function hideIfAboutAnotherImage({ question }) {
    host.toggleAttribute("data-other-image", question.image !== imageAnswered);
  }

  function sendNext() {
    clearTimeout(timer);
    [asked, waiting] = [waiting, null];
    if (!asked) return;
    timer = setTimeout(() => notify(NO_ANSWER), PATIENCE_MS);
    try {
      model.send({ view, question: asked.question });
    } catch (error) {
      console.warn(error); // The kernel is gone, which the notice will say.
    }
  }

  function ask(question, show) {
    waiting = { question, show };
    hideIfAboutAnotherImage(waiting);
    if (!asked) sendNext();
  }

  function receive(message) {
    if (message.view !== view) return;
    if (message.answer) {
      asked.show(message.answer);
      imageAnswered = asked.question.image;
    }
    hideIfAboutAnotherImage(waiting ?? asked);
    // A late answer is still outdated while a newer question waits, so it keeps its mark.
    if (message.error || !waiting) notify(message.error ?? "");
    sendNext();
  }

  model.on("msg:custom", receive);
  el.append(host);
  mount(host, model.get("config"), ask);
  return () => {
    clearTimeout(timer);
    model.off("msg:custom", receive);
  };
}

export default { render };
