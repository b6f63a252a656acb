// Sorting and filtering. The pages are whole without it.

function sortBy(header) {
  const table = header.closest("table");
  const numeric = header.classList.contains("number");
  const before = header.getAttribute("aria-sort");
  const highFirst = numeric && !["#", "ms"].includes(header.textContent.trim());
  const descending = before ? before === "ascending" : highFirst;
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", descending ? "descending" : "ascending");

  const key = (row) => {
    const cell = row.cells[header.cellIndex];
    return numeric ? cell.dataset.value : cell.textContent.trim() || undefined;
  };
  const rows = [...table.tBodies[0].rows].sort((first, second) => {
    const [a, b] = [key(first), key(second)];
    if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
    const order = numeric ? a - b : a.localeCompare(b, "en", { numeric: true });
    return descending ? -order : order;
  });
  table.tBodies[0].append(...rows);
}

function filter(input) {
  const words = input.value.toLowerCase().split(/\s+/);
  const matches = (text) => words.every((word) => text.toLowerCase().includes(word));
  const shown = new Set();
  let any = false;
  for (const row of document.querySelectorAll("tbody tr:not(.baseline)")) {
    row.hidden = !matches(row.textContent);
    any ||= !row.hidden;
    if (!row.hidden) shown.add(row.querySelector("a")?.getAttribute("href"));
  }
  for (const point of document.querySelectorAll("svg a")) {
    point.classList.toggle("faded", !shown.has(point.getAttribute("href")));
  }
  document.querySelector("output").textContent = any ? "" : "Nothing matches.";
}

for (const header of document.querySelectorAll(".sortable th")) {
  header.addEventListener("click", () => sortBy(header));
}
document.querySelector("input")?.addEventListener("input", (event) => filter(event.target));
