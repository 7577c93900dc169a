const table = document.getElementById("checks");
const [filter, verdict, shown] = ["filter", "status", "shown"].map((id) => document.getElementById(id));
const rows = [...table.tBodies[0].rows];
const plain = (text) => text.normalize("NFKC").toLowerCase();

function showMatches() {
  const words = plain(filter.value).split(" ");
  for (const row of rows) {
    const name = plain(`${row.dataset.name} ${row.dataset.id ?? ""}`);
    row.hidden = !words.every((word) => name.includes(word)) || !["", row.dataset.status].includes(verdict.value);
  }
  shown.value = filter.value || verdict.value ? `${rows.filter((row) => !row.hidden).length} shown` : "";
}

// Rows without a value come last.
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
  table.tBodies[0].append(...rows.sort(compare));
}

for (const heading of table.querySelectorAll("[data-sort]")) {
  const button = Object.assign(document.createElement("button"), { textContent: heading.textContent });
  button.addEventListener("click", () => sortBy(heading));
  heading.replaceChildren(button);
}
for (const control of [filter, verdict]) control.addEventListener("input", showMatches);
// After Back, the browser puts the old values into the controls, and fires no event for that.
addEventListener("pageshow", () => setTimeout(showMatches));
document.getElementById("controls").hidden = false;
