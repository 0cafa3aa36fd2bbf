const body = document.querySelector("tbody");
const headings = [...document.querySelectorAll("th")];
headings.forEach((heading, column) => heading.addEventListener("click", () => {
  const descends = heading.ariaSort !== "descending";
  for (const other of headings) other.ariaSort = null;
  heading.ariaSort = descends ? "descending" : "ascending";
  const compare = (a, b) => a - b || a.localeCompare(b);
  const text = (row) => row.cells[column].textContent;
  body.append(...[...body.rows].sort((a, b) => compare(text(a), text(b)) * (descends ? -1 : 1)));
}));
