// Sorts and filters each table. Only the first rows of the result are laid out, so any length stays quick.
for (const box of document.querySelectorAll(".table")) {
  const [body, filter, count, more, held] = ["tbody", "input", "output", ".controls button", "template"].map(
    (selector) => box.querySelector(selector),
  );
  const rows = [...body.rows, ...held.content.children];
  const headings = [...box.querySelectorAll("th")];
  const words = new Intl.Collator(undefined, { numeric: true });
  let limit = Number(box.dataset.shown);

  const show = () => {
    const wanted = filter.value.trim().toLowerCase();
    const found = wanted ? rows.filter((row) => row.textContent.toLowerCase().includes(wanted)) : rows;
    body.replaceChildren();
    for (const row of found.slice(0, limit)) body.append(row);
    count.value = `${body.rows.length} of ${found.length} rows`;
    more.hidden = found.length <= limit;
  };

  const sort = (heading, column) => {
    const numeric = heading.classList.contains("number");
    const descending = heading.ariaSort ? heading.ariaSort === "ascending" : numeric;
    const key = (cell) => (numeric ? Number(cell.dataset.value ?? -Number.MAX_VALUE) : cell.textContent);
    const keys = new Map(rows.map((row) => [row, key(row.cells[column])]));
    const order = numeric ? (a, b) => a - b : words.compare;
    rows.sort((a, b) => order(keys.get(a), keys.get(b)) * (descending ? -1 : 1));
    for (const other of headings) other.ariaSort = null;
    heading.ariaSort = descending ? "descending" : "ascending";
    show();
  };

  headings.forEach((heading, column) => heading.addEventListener("click", () => sort(heading, column)));
  filter.addEventListener("input", show);
  more.addEventListener("click", () => {
    limit *= 10;
    show();
  });
  more.hidden = rows.length <= limit;
}
