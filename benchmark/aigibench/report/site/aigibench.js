// Sorting, filtering and the labels of dots. The pages are whole without it.
// The view is kept in the address, as ?filter=WORDS&sort=HEADER&order=up or down.

const view = new URLSearchParams(location.search);
const input = document.querySelector("#filter");
const tables = new Map([...document.querySelectorAll(".sortable")].map((t) => [t, [...t.tBodies[0].rows]]));
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

function change(settings) {
  for (const [name, value] of Object.entries(settings)) value ? view.set(name, value) : view.delete(name);
  const address = new URL(location);
  address.search = view;
  address.hash = ""; // or a reload would jump there
  history.replaceState(null, "", address);
}

// Every table that has the column follows it. The others keep the order that they came in.
function sort() {
  const down = view.get("order") === "down";
  for (const [table, rows] of tables) {
    const headers = all("th", table);
    const header = headers.find((th) => th.textContent === view.get("sort"));
    for (const th of headers) th.ariaSort = th !== header ? null : down ? "descending" : "ascending";
    table.classList.toggle("sorted", Boolean(header));
    const numeric = header?.matches(".number, .place");
    const key = (row) => {
      const cell = row.cells[header.cellIndex];
      return numeric ? cell.dataset.value : cell.textContent.trim() || undefined;
    };
    const compare = (first, second) => {
      const [a, b] = [key(first), key(second)];
      if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
      const order = numeric ? a - b : a.localeCompare(b, "en", { numeric: true });
      return down ? -order : order;
    };
    table.tBodies[0].append(...(header ? [...rows].sort(compare) : rows));
  }
}

// "ResNet-18" finds resnet18. A slash stays, so that 1/255 is not 12.
const plain = (text) => text.toLowerCase().replace(/[^\p{L}\p{N}\s/=]/gu, "");

function filter() {
  const words = plain(input.value).split(/\s+/).filter((word) => !["", "with", "and", "on"].includes(word));
  const rows = all("[data-words]");
  for (const row of rows) row.hidden = !words.every((word) => plain(row.dataset.words).includes(word));
  const entries = (some) => new Set(some.map((row) => row.dataset.entry ?? row));
  const shown = entries(rows.filter((row) => !row.hidden));
  for (const dot of all(".plot a")) dot.classList.toggle("faded", !shown.has(dot.dataset.entry));

  const matches = (part) => (part.matches("tr") ? !part.hidden : !part.matches(".faded"));
  for (const group of all("section, .table, .plot")) {
    const parts = all("[data-words], .plot a", group);
    group.hidden = parts.length > 0 && !parts.some(matches);
  }
  const output = document.querySelector("output");
  const total = entries(rows).size;
  output.textContent = words.length ? `${shown.size} of ${total} ${output.dataset.noun} match` : `${total} in all`;
  all(".plot:not([hidden]) svg").forEach(label);
}

// The best entries first. Each label takes the nearest place where it covers no label and no dot.
function label(plot) {
  const dots = all("a:not(.faded)", plot).reverse();
  const taken = all("a:not(.faded) circle, .fixed", plot).map((shape) => shape.getBBox());
  const overlap = (a, b) => a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;
  const isFree = (box) => box.x > 45 && box.x + box.width < 360 && box.y > 0 && box.y < 213 && !taken.some((other) => overlap(box, other));
  const set = (shape, values) => Object.entries(values).forEach((pair) => shape.setAttribute(...pair));
  const rises = dots.length > 8 ? [0, -12, 12, -24] : [0, -12, 12, -24, 24, -36, -48, -60, -72, -84, -96];
  for (const dot of all("a", plot)) dot.classList.remove("labelled");
  for (const dot of dots) {
    const [line, circle, text] = all("line, circle, text", dot);
    const [x, y] = [circle.cx.baseVal.value, circle.cy.baseVal.value];
    const width = text.getComputedTextLength();
    const lefts = [x + 7, x - 7 - width, Math.max(46, Math.min(x - width / 2, 359 - width))];
    const places = rises.flatMap((rise) => lefts.map((left) => ({ x: left, y: y + rise - 5, width, height: 11 })));
    const box = places.find(isFree);
    if (!box) continue;
    taken.push(box);
    set(text, { x: box.x, y: box.y + 8 });
    set(line, { x1: x, y1: y, x2: Math.max(box.x - 1, Math.min(x, box.x + width + 1)), y2: Math.max(box.y, Math.min(y, box.y + 11)) });
    dot.classList.add("labelled");
  }
}

for (const header of all(".sortable th")) {
  header.addEventListener("click", () => {
    const down = header.ariaSort ? header.ariaSort === "ascending" : header.matches(".number");
    change({ sort: header.textContent, order: down ? "down" : "up" });
    sort();
  });
}
sort();

if (input) {
  input.value = view.get("filter") ?? "";
  input.addEventListener("input", () => {
    change({ filter: input.value });
    filter();
  });
  filter();
}

// A table that fits needs no frame of its own to scroll in, and its headers stick to the window.
const fitting = new ResizeObserver(() => {
  for (const table of tables.keys()) {
    table.parentElement.classList.toggle("fits", table.offsetWidth <= table.parentElement.offsetWidth);
  }
});
for (const part of [document.body, ...tables.keys()]) fitting.observe(part);
