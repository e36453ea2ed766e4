// Filters and pages each table of steps. Rows past the first page wait in a template, where they cost no layout.
const SUGGESTIONS = 50;

for (const section of document.querySelectorAll(".steps")) {
  const [body, status, suggestions] = ["tbody", "[role=status]", "datalist"].map((s) => section.querySelector(s));
  const controls = [...section.querySelectorAll("[name]")];
  const [find, tool, named, show] = controls;
  const [earlier, later] = section.querySelectorAll("button");
  const rows = [...body.rows, ...(body.querySelector("template")?.content.children ?? [])];
  const size = Number(section.dataset.page);
  const number = (n) => n.toLocaleString("en");
  const namesOf = (row) => (row.names ??= JSON.parse(row.dataset.named ?? "[]"));
  let [found, start, allNames] = [rows, 0, null];

  const described = () =>
    controls
      .filter((control) => control.value.trim())
      .map((control) => {
        const value = control === show ? show.selectedOptions[0].text : control.value.trim();
        return `${control.parentNode.firstChild.textContent.trim()}: ${value}`;
      })
      .join("; ");

  const draw = (from = start, count = size) => {
    const shown = document.createDocumentFragment();
    for (const row of found.slice(from, from + count)) shown.append(row);
    const last = from + shown.childElementCount;
    body.replaceChildren(shown);
    const among = described() && ` that match, of ${number(rows.length)} in all (${described()})`;
    status.textContent = found.length
      ? `Steps ${number(from + 1)} to ${number(last)} of ${number(found.length)}${among}`
      : `No step matches (${described()})`;
    earlier.disabled = from === 0;
    later.disabled = last >= found.length;
  };

  const filter = () => {
    const words = find.value.toLowerCase().split(/\s+/).filter(Boolean);
    const name = named.value.trim();
    const folder = name.replace(/\/?$/, "/");
    found = rows.filter(
      (row) =>
        words.every((word) => (row.text ??= row.textContent.toLowerCase()).includes(word)) &&
        (!tool.value || row.cells[2].querySelector("b")?.textContent === tool.value) &&
        (!name || namesOf(row).some((one) => one === name || one.startsWith(folder))) &&
        (!show.value || row.querySelector(show.value)),
    );
    draw((start = 0));
  };

  const suggest = () => {
    allNames ??= [...new Set(rows.flatMap(namesOf))].sort();
    const fitting = allNames.filter((name) => name.includes(named.value.trim())).slice(0, SUGGESTIONS);
    suggestions.replaceChildren(...fitting.map((name) => new Option("", name)));
  };

  const follow = (event) => {
    const wanted = event.currentTarget.dataset;
    for (const control of controls) control.value = "";
    show.value = wanted.show ?? "";
    filter();
    const at = wanted.row === "last" ? rows.length - 1 : rows.findIndex((row) => wanted.row && row.matches(wanted.row));
    if (at < 0) return;
    event.preventDefault();
    draw((start = at - (at % size)));
    rows[at].tabIndex = -1;
    rows[at].focus({ preventScroll: true });
    rows[at].scrollIntoView({ block: "center" });
  };

  for (const control of controls) control.addEventListener("input", filter);
  for (const event of ["focus", "input"]) named.addEventListener(event, suggest);
  for (const link of document.querySelectorAll(`a[href="#${section.id}"]`)) link.addEventListener("click", follow);
  for (const [button, other] of [[earlier, later], [later, earlier]]) {
    button.addEventListener("click", () => {
      draw((start += size * button.value));
      if (button.disabled) other.focus();
    });
  }
  // After Back, the browser sets the controls again just after this event, and fires none for them.
  addEventListener("pageshow", () => setTimeout(() => described() && found === rows && filter()));
  addEventListener("beforeprint", () => draw(0, found.length));
  addEventListener("afterprint", () => draw());
  section.querySelector(".controls").hidden = false;
  section.querySelector(".pager").hidden = rows.length <= size;
  draw();
}
