// The sortable, paginated gene table.
//
// A column has a `title` and `renderCell(gene)`. It may also have a `className`,
// `getTooltip(gene)`, and `getSortKey(gene)`, which returns a number, or NaN for an empty cell.

import { createRange, data, geneCount, getGeneId, profileView } from "./data.js";
import { createHtml, createLinkButton, createMeter, getElement, setChildren } from "./dom.js";
import { formatInteger } from "./format.js";
import {
  applyClusterColour,
  createAssignmentLabel,
  formatColumnTitle,
  formatStatistic,
} from "./gene-card.js";
import { createSparkline } from "./profile-chart.js";
import { getGeneCluster, state, updateState } from "./state.js";

const PAGE_SIZE = 12;
const collator = new Intl.Collator("en", { numeric: true });

/** Return a `getSortKey` that gives each string's rank in natural order, computed on first use. */
function createTextSortKey(values) {
  let ranks = null;
  return (gene) => {
    if (!ranks) {
      ranks = new Uint32Array(geneCount);
      const order = createRange(0, geneCount).sort((a, b) =>
        collator.compare(values[a], values[b]),
      );
      for (const [rank, rankedGene] of order.entries()) ranks[rankedGene] = rank;
    }
    return values[gene] === "" ? NaN : ranks[gene];
  };
}

const createTextColumn = (title, values) => ({
  title,
  className: "text",
  renderCell: (gene) => values[gene],
  getTooltip: (gene) => values[gene],
  getSortKey: createTextSortKey(values),
});

function createStatisticColumn(statistic) {
  const { name, title, values, isNumeric } = statistic;
  if (!isNumeric) return { ...statistic, ...createTextColumn(title, values) };
  const hasMeter = (gene) => name === "confidence" && values[gene] !== null;
  return {
    ...statistic,
    className: "number",
    renderCell: (gene) => [
      hasMeter(gene) && createMeter(values[gene]),
      formatStatistic(statistic, gene),
    ],
    getSortKey: (gene) => values[gene] ?? NaN,
  };
}

function createAnnotationColumn({ name, values, isNumeric }) {
  const column = createTextColumn(name, values);
  if (!isNumeric) return column;
  return { ...column, className: "number", getSortKey: (gene) => parseFloat(values[gene]) };
}

function createTableColumns() {
  const { ids, symbols, statistics, annotations } = data.genes;
  return [
    { ...createTextColumn("Gene", ids), renderCell: (gene) => createLinkButton(getGeneId(gene)) },
    symbols && createTextColumn("Symbol", symbols),
    {
      title: "Cluster",
      renderCell: createAssignmentLabel,
      getSortKey: (gene) => getGeneCluster(gene)?.number ?? geneCount + data.statusCodes[gene],
    },
    {
      title: profileView.isFitted ? "Profile" : "Replicates",
      renderCell: (gene) => applyClusterColour(gene, createSparkline(gene)),
    },
    ...statistics.map(createStatisticColumn),
    ...annotations.map(createAnnotationColumn),
  ].filter(Boolean);
}

function moveRowFocus(event) {
  const { previousSibling, nextSibling } = event.currentTarget;
  const row = { ArrowUp: previousSibling, ArrowDown: nextSibling }[event.key];
  if (!row) return;
  event.preventDefault();
  row.querySelector("button").focus();
}

/** Initialise the table, and return its methods `setGenes` and `getSortedGenes`. */
export function initGeneTable() {
  const allColumns = createTableColumns();
  const isColumnVisible = ({ tableStatuses }) =>
    tableStatuses?.includes(state.geneFilter.status) ?? true;
  let columns = [];
  let unsortedGenes = [];
  let sortedGenes = [];
  let pageIndex = 0;
  let sortColumn = null;
  let sortDirection = 1;

  function setGenes(genes, keepPage = false) {
    unsortedGenes = sortedGenes = genes;
    const firstNumberIndex = allColumns.findIndex(({ getSortKey }) => !getSortKey) + 1;
    columns = allColumns
      .toSpliced(firstNumberIndex, 0, ...(state.geneFilter.columns ?? []))
      .filter(isColumnVisible);
    if (!columns.includes(sortColumn)) sortColumn = null;
    if (sortColumn) {
      const keys = new Float64Array(geneCount);
      for (const gene of genes) {
        const key = sortDirection * sortColumn.getSortKey(gene);
        // Empty cells sort last in both directions.
        keys[gene] = Number.isNaN(key) ? Number.MAX_VALUE : key;
      }
      sortedGenes = genes.toSorted((a, b) => keys[a] - keys[b]);
    }
    showPage(keepPage && pageIndex * PAGE_SIZE < genes.length ? pageIndex : 0);
  }

  function sortByColumn(column) {
    sortDirection = column === sortColumn ? -sortDirection : 1;
    sortColumn = column;
    setGenes(unsortedGenes);
    getElement("gene-table").querySelector("[aria-sort] button").focus();
  }

  function createHeaderCell(column) {
    const sortOrder = column === sortColumn && (sortDirection > 0 ? "ascending" : "descending");
    const title = formatColumnTitle(column);
    const content = column.getSortKey ? createLinkButton(title, () => sortByColumn(column)) : title;
    return createHtml(
      "th",
      { class: column.className, title: column.description || null, "aria-sort": sortOrder },
      content,
    );
  }

  function createGeneRow(gene) {
    return createHtml(
      "tr",
      { onclick: () => updateState({ selectedGene: gene }), onkeydown: moveRowFocus },
      columns.map(({ className, getTooltip, renderCell }) =>
        createHtml("td", { class: className, title: getTooltip?.(gene) }, renderCell(gene)),
      ),
    );
  }

  function showPage(index) {
    pageIndex = index;
    const start = pageIndex * PAGE_SIZE;
    const genes = sortedGenes.slice(start, start + PAGE_SIZE);
    setChildren(
      getElement("gene-table"),
      createHtml("thead", {}, createHtml("tr", {}, columns.map(createHeaderCell))),
      createHtml("tbody", {}, genes.map(createGeneRow)),
    );
    const [first, last, total] = [start + 1, start + genes.length, sortedGenes.length].map(
      formatInteger,
    );
    getElement("page-range").textContent = genes.length
      ? `${first} to ${last} of ${total}`
      : "No genes";
    getElement("page-previous").disabled = pageIndex === 0;
    getElement("page-next").disabled = start + PAGE_SIZE >= sortedGenes.length;
  }

  getElement("page-previous").onclick = () => showPage(pageIndex - 1);
  getElement("page-next").onclick = () => showPage(pageIndex + 1);
  return { setGenes, getSortedGenes: () => sortedGenes };
}
