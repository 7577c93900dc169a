const table = document.getElementById("checks");
const [filter, verdict, shown] = ["filter", "status", "shown"].map((id) => document.getElementById(id));
const groups = [...table.tBodies].map((body) => ({ body, rows: [...body.querySelectorAll("tr[data-name]")] }));

function showMatches() {
  const words = filter.value.toLowerCase().split(" ");
  let matches = 0;
  for (const { body, rows } of groups) {
    for (const row of rows) {
      const name = row.dataset.name.toLowerCase();
      row.hidden = !words.every((word) => name.includes(word)) || !["", row.dataset.status].includes(verdict.value);
      matches += !row.hidden;
    }
    body.hidden = rows.every((row) => row.hidden);
  }
  shown.value = filter.value || verdict.value ? `${matches} shown` : "";
}

// Rows stay with their test, and tests go by their first row. Rows without a value come last.
function sortBy(heading) {
  const key = heading.dataset.sort;
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  const names = new Intl.Collator(undefined, { numeric: true });
  const compare = ({ dataset: one }, { dataset: other }) => {
    if (!(key in one && key in other)) return (key in other) - (key in one);
    return sign * (key === "name" ? names.compare(one.name, other.name) : one[key] - other[key]);
  };
  for (const each of table.tHead.rows[0].cells) each.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  for (const { body, rows } of groups) body.append(...rows.sort(compare));
  table.append(...groups.sort((one, other) => compare(one.rows[0], other.rows[0])).map(({ body }) => body));
}

for (const heading of table.querySelectorAll("[data-sort]")) {
  const button = Object.assign(document.createElement("button"), { textContent: heading.textContent });
  button.addEventListener("click", () => sortBy(heading));
  heading.replaceChildren(button);
}
for (const control of [filter, verdict]) control.addEventListener("input", showMatches);
document.getElementById("controls").hidden = false;
