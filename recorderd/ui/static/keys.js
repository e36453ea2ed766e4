// The keyboard. An element with `data-key` is clicked by that key. A transcript has keys of its own.

addEventListener("keydown", (event) => {
  if (event.metaKey || (event.ctrlKey && !event.getModifierState("AltGraph"))) return;
  if (event.target.matches("input, select, textarea")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  if (event.altKey && /^\w$/.test(event.key)) return;
  if (event.key === "j" || event.key === "k") return move(event.key === "j" ? 1 : -1);
  if (event.key === "Enter" && event.target.matches(".entry")) return event.target.querySelector(".own-page")?.click();
  const target = [...document.querySelectorAll("[data-key]")].find((one) => one.dataset.key === event.key);
  if (!target) return;
  event.preventDefault();
  if (target.matches("input")) target.select();
  else target.click();
});

function move(by) {
  const rows = [...document.querySelectorAll(".row a.open")];
  const at = rows.indexOf(document.activeElement);
  (at < 0 ? rows.find((row) => row.getBoundingClientRect().top > 0) : rows[at + by])?.focus();
}
