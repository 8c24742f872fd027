// Sorts, filters and pages the tables of group_table.py. The document holds one page of rows.
"use strict";

const collator = new Intl.Collator(undefined, { numeric: true });

function normalizeText(text) {
  return text.normalize("NFKD").replace(/\p{Diacritic}/gu, "").toLowerCase();
}

function parseNumber(cell) {
  return parseFloat(cell.replace(/[,> ]/g, "").replace(/∞|inf/, "Infinity"));
}

// Returns the row indices in order. A cell that is not a number is last in both directions.
function sortRows(cells, isLabel, direction) {
  const rows = [...cells.keys()];
  if (isLabel && !cells.every((cell) => Number.isFinite(Number(cell)))) {
    return rows.sort((a, b) => direction * collator.compare(cells[a], cells[b]));
  }
  const keys = cells.map(parseNumber);
  return rows.sort(
    (a, b) => Number.isNaN(keys[a]) - Number.isNaN(keys[b]) || direction * (keys[a] - keys[b]) || 0,
  );
}

function initializeTable(section) {
  const findElement = (selector) => section.querySelector(selector);
  const { columns, flagClasses, pageRows } = JSON.parse(findElement("script").textContent);
  const [search, filter, previous, next] = ["input", "select", "[name=previous]", "[name=next]"].map(findElement);
  const headers = [...section.querySelectorAll("th")];
  const labels = columns[0].cells.map(normalizeText);
  let order = [...labels.keys()];
  let matches = order;

  function createRow(row) {
    const element = document.createElement("tr");
    for (const { cells, flags } of columns) {
      const cell = element.insertCell();
      cell.textContent = cells[row];
      cell.className = flagClasses[flags?.[row] ?? 0];
    }
    return element;
  }

  function showPage(start) {
    const rows = matches.slice(start, start + pageRows);
    const end = start + rows.length;
    const [first, last, total] = [start + 1, end, matches.length].map((x) => x.toLocaleString("en"));
    findElement("tbody").replaceChildren(...rows.map(createRow));
    findElement("output").textContent = rows.length ? `${first} to ${last} of ${total}` : "No match";
    findElement(".scroll").scrollTop = 0;
    previous.hidden = next.hidden = matches.length <= pageRows;
    previous.disabled = start === 0;
    next.disabled = end === matches.length;
    previous.onclick = () => showPage(start - pageRows);
    next.onclick = () => showPage(end);
  }

  function applyFilters() {
    const query = normalizeText(search.value.trim());
    const flags = filter?.value ? columns[filter.value].flags : null;
    matches = order.filter((row) => labels[row].includes(query) && (!flags || flags[row]));
    showPage(0);
  }

  headers.forEach((header, index) => {
    header.onclick = () => {
      const isAscending = header.getAttribute("aria-sort") !== "ascending";
      headers.forEach((other) => other.removeAttribute("aria-sort"));
      header.setAttribute("aria-sort", isAscending ? "ascending" : "descending");
      order = sortRows(columns[index].cells, index === 0, isAscending ? 1 : -1);
      applyFilters();
    };
  });
  findElement(".controls").oninput = applyFilters;
  findElement(".controls").hidden = false;
  applyFilters();
}

document.querySelectorAll(".groups").forEach(initializeTable);
