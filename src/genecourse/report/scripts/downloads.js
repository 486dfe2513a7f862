// The download menu: the result's tables at the slider's k, as TSV files or an Excel workbook.

import {
  createRange,
  data,
  design,
  geneCount,
  getGeneId,
  getGeneStatus,
  getGeneSymbol,
  isSubsampled,
} from "./data.js";
import { createHtml, getElement, setChildren } from "./dom.js";
import { getClusters, getGeneCluster, isSavedCut, state } from "./state.js";
import { buildWorkbook } from "./workbook.js";

const OBJECT_URL_TIMEOUT_MS = 60_000;

export function initDownloads() {
  const tables = [
    {
      name: isSubsampled ? "some-genes" : "genes",
      title: isSubsampled ? "Genes on this page" : "Genes",
      buildRows: buildGeneRows,
    },
    data.k && { name: "clusters", title: "Clusters", buildRows: buildClusterRows },
    data.k && { name: "profiles", title: "Profiles", buildRows: buildProfileRows },
    getElement("gene-sets") && {
      name: "top-gene-sets",
      title: "Top gene sets",
      buildRows: buildTermRows,
    },
  ].filter(Boolean);
  const menu = getElement("downloads");
  const createMenuItem = (title, format, onclick) =>
    createHtml("button", { onclick }, title, createHtml("span", { class: "muted" }, format));
  const downloadWorkbook = async () => {
    const sheets = Object.fromEntries(tables.map(({ title, buildRows }) => [title, buildRows()]));
    downloadFile(`genecourse-k${state.k}.xlsx`, await buildWorkbook(sheets));
  };
  setChildren(
    getElement("download-items"),
    createMenuItem("All tables, for Excel", "xlsx", downloadWorkbook),
    tables.map(({ name, title, buildRows }) =>
      createMenuItem(title, "tsv", () => downloadTsv(`${name}-k${state.k}.tsv`, buildRows())),
    ),
  );
  addEventListener("click", (event) => {
    if (event.target !== menu.firstElementChild) menu.open = false;
  });
}

export function downloadFile(fileName, blob) {
  const href = URL.createObjectURL(blob);
  createHtml("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), OBJECT_URL_TIMEOUT_MS);
}

export function downloadTsv(fileName, rows) {
  const formatCell = (cell) => {
    const text = String(cell ?? "");
    return /["\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  };
  const lines = rows.map((row) => `${row.map(formatCell).join("\t")}\n`);
  downloadFile(fileName, new Blob([lines.join("")], { type: "text/tab-separated-values" }));
}

const listGenesInInputOrder = () =>
  createRange(0, geneCount).sort((a, b) => data.inputRows[a] - data.inputRows[b]);

/** Return a header and a row per gene. Columns that depend on k appear only at the saved k. */
export function buildGeneRows(genes = listGenesInInputOrder()) {
  const { symbols, symbolColumn, statistics, annotations } = data.genes;
  const createAccessor = ({ name, values }) => [name, (gene) => values[gene]];
  const columns = [
    ["gene", getGeneId],
    ["status", (gene) => getGeneStatus(gene).name],
    ["cluster", (gene) => getGeneCluster(gene)?.number],
    ...statistics.filter(({ dependsOnK }) => isSavedCut() || !dependsOnK).map(createAccessor),
    ...(symbols ? [[symbolColumn, getGeneSymbol]] : []),
    ...annotations.map(createAccessor),
  ];
  return [
    columns.map(([name]) => name),
    ...genes.map((gene) => columns.map(([, getCell]) => getCell(gene))),
  ];
}

const buildClusterRows = () => [
  ["cluster", "size", "stability", "description"],
  ...getClusters().map(({ number, size, description }) => [
    number,
    size,
    isSavedCut() ? data.stability[number - 1] : null,
    description,
  ]),
];

const buildProfileRows = () => [
  ["cluster", "condition", "time", "mean", "sd"],
  ...getClusters().flatMap(({ number, size, mean, sd }) =>
    design.points.map(({ condition, time }, point) => [
      number,
      design.conditions[condition].name,
      design.times[time],
      mean[point],
      size > 1 ? sd[point] : null,
    ]),
  ),
];

const buildTermRows = () => [
  ["cluster", "term", "label", "overlap", "term_size", "fold_enrichment", "adjusted_p"],
  ...getClusters().flatMap(({ number, terms }) =>
    terms.map(({ name, label, overlap, size, foldEnrichment, adjustedP }) => [
      number,
      name,
      label,
      overlap,
      size,
      foldEnrichment,
      adjustedP,
    ]),
  ),
];
