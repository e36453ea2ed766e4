// Filters and pages each table of steps. Rows past the first page wait in a template, where they cost no layout.
const PRINTED_ROWS = 2000;

for (const section of document.querySelectorAll(".steps")) {
  const [body, find, kind, status] = ["tbody", "input", "select", "[role=status]"].map((s) => section.querySelector(s));
  const [earlier, later] = section.querySelectorAll("button");
  const rows = [...body.rows, ...(body.querySelector("template")?.content.children ?? [])];
  const size = Number(section.dataset.page);
  const number = (n) => n.toLocaleString("en");
  let [texts, found, start] = [null, rows, 0];

  const draw = (from = start, count = size) => {
    const shown = found.slice(from, from + count);
    body.replaceChildren(...shown);
    const among = found.length < rows.length ? ` that match, of ${number(rows.length)} in all` : "";
    status.textContent = shown.length
      ? `Steps ${number(from + 1)} to ${number(from + shown.length)} of ${number(found.length)}${among}`
      : "No step matches";
    earlier.disabled = from === 0;
    later.disabled = from + count >= found.length;
  };

  const filter = () => {
    texts ??= rows.map((row) => row.textContent.toLowerCase());
    const wanted = find.value.toLowerCase().split(/\s+/);
    found = rows.filter(
      (row, n) => wanted.every((word) => texts[n].includes(word)) && (!kind.value || row.querySelector(kind.value)),
    );
    draw((start = 0));
  };

  find.addEventListener("input", filter);
  kind.addEventListener("change", filter);
  for (const [button, other] of [[earlier, later], [later, earlier]]) {
    button.addEventListener("click", () => {
      draw((start += size * button.value));
      if (button.disabled) other.focus();
    });
  }
  addEventListener("beforeprint", () => draw(0, PRINTED_ROWS));
  addEventListener("afterprint", () => draw());
  section.querySelector(".controls").hidden = false;
  section.querySelector(".pager").hidden = rows.length <= size;
  draw();
}
