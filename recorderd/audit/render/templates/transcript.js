// Keys, folding and print for transcripts. It listens on the document, so entries may be added at any time.
{
  const all = (selector) => [...document.querySelectorAll(selector)];
  const FOLDS = ".transcript details:not(.minor)";
  const PROBLEMS = ".has-failed, .is-error, .went-outside, :has(> .line .proof.bad, > * > .line .proof.bad)";

  const reveal = (entry) => {
    for (let fold = entry; (fold = fold.parentElement.closest("details")); ) fold.open = true;
    entry.focus({ preventScroll: true });
    entry.scrollIntoView({ block: entry.offsetHeight > innerHeight / 2 ? "start" : "nearest" });
  };

  const move = (by, wanted) => {
    const entries = all(".transcript .entry");
    let at = entries.indexOf(document.activeElement.closest(".entry"));
    if (at < 0) at = entries.findIndex((entry) => entry.getBoundingClientRect().top >= 0) - (by > 0);
    while (entries[(at += by)]) if (wanted(entries[at])) return reveal(entries[at]);
  };

  const unfolded = (entry) => !entry.parentElement.closest("details:not([open])");
  const prompt = (entry) => entry.matches(".is-prompt");
  const KEYS = {
    j: () => move(1, unfolded),
    k: () => move(-1, unfolded),
    n: () => move(1, prompt),
    p: () => move(-1, prompt),
    e: () => move(1, (entry) => entry.matches(PROBLEMS)),
    o: () => document.activeElement.closest(".entry")?.querySelector("details")?.toggleAttribute("open"),
  };

  addEventListener("keydown", (event) => {
    const typing = event.target.closest("input, select, textarea");
    if (!typing && !event.ctrlKey && !event.metaKey && !event.altKey) KEYS[event.key]?.();
  });
  addEventListener("click", (event) => {
    const button = event.target.closest(".transcript-controls button");
    for (const fold of button ? all(FOLDS) : []) fold.open = button.value === "open";
  });

  let folded = [];
  addEventListener("beforeprint", () => {
    folded = all(`${FOLDS}:not([open]), .proofs:not([open]), .turn-costs:not([open])`);
    for (const fold of folded) fold.open = true;
  });
  addEventListener("afterprint", () => folded.forEach((fold) => (fold.open = false)));
  for (const controls of all(".transcript-controls")) controls.hidden = false;
}
