// Sorts a table of the class "sortable" by the column whose heading is selected. Undefined numbers stay last.
for (const table of document.querySelectorAll("table.sortable")) {
  const headings = [...table.tHead.rows[0].cells];
  const collator = new Intl.Collator(undefined, { numeric: true });
  headings.forEach((heading, column) => heading.addEventListener("click", () => {
    const isAscending = heading.ariaSort ? heading.ariaSort === "descending" : column === 0;
    const sign = isAscending ? 1 : -1;
    const compareCells = (first, second) => {
      if (column === 0) return sign * collator.compare(first.textContent, second.textContent);
      const [a, b] = [first, second].map(cell => Number(cell.dataset.value));
      return Number.isNaN(a) - Number.isNaN(b) || sign * (a - b) || 0;
    };
    const rows = [...table.tBodies[0].rows].sort((a, b) => compareCells(a.cells[column], b.cells[column]));
    table.tBodies[0].append(...rows);
    headings.forEach(other => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", isAscending ? "ascending" : "descending");
  }));
}
