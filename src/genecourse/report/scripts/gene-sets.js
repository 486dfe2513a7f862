// The "Gene sets" section: a table of each cluster's top enriched sets.

import { data, decodeTermMembers } from "./data.js";
import {
  createBadge,
  createHtml,
  createLinkButton,
  createMeter,
  getElement,
  setChildren,
} from "./dom.js";
import { formatInteger, formatNumber, formatPValue } from "./format.js";
import { getClusters, navigateToSection, state, watchState } from "./state.js";

/** Create a button that lists the cluster's genes in a set, or plain text if it is not embedded. */
export function createTermButton({ number, start, stop }, { index, label }) {
  if (!(index in data.termMembers)) return label;
  return createLinkButton(label, () => {
    const genes = decodeTermMembers(index).filter((gene) => gene >= start && gene < stop);
    const title = `${label}, in cluster ${number} of ${state.k}`;
    navigateToSection("genes", { geneFilter: { title, genes } });
  });
}

export function initGeneSets() {
  const headerRow = createHtml(
    "tr",
    {},
    ["Cluster", "Gene set"].map((title) => createHtml("th", {}, title)),
    ["Genes", "Fold enrichment"].map((title) =>
      createHtml("th", { class: "number optional" }, title),
    ),
    createHtml("th", { class: "number" }, "Adjusted p"),
    createHtml("th", { class: "optional" }, "−log10 adjusted p"),
  );
  const emptyRow = createHtml(
    "tr",
    {},
    createHtml("td", { colspan: 6, class: "muted" }, "No gene set is significantly enriched."),
  );
  watchState(["k"], () => {
    const maxSignificance = Math.max(
      ...getClusters().flatMap(({ terms }) => terms.map((term) => term.significance)),
    );
    const rows = getClusters().flatMap((cluster) => createTermRows(cluster, maxSignificance));
    setChildren(
      getElement("term-table"),
      createHtml("thead", {}, headerRow),
      createHtml("tbody", {}, rows.length ? rows : emptyRow),
    );
  });
}

function createTermRows(cluster, maxSignificance) {
  // On a log scale, as in the overview figure.
  const createBar = (term) =>
    createMeter(Math.log(term.significance) / Math.log(maxSignificance), "wide");
  const formatOverlap = (term) => `${formatInteger(term.overlap)} of ${formatInteger(term.size)}`;
  return cluster.terms.map((term, index) =>
    createHtml(
      "tr",
      {},
      index === 0 && createHtml("td", { rowspan: cluster.terms.length }, createBadge(cluster)),
      createHtml("td", { class: "multiline", title: term.name }, createTermButton(cluster, term)),
      createHtml("td", { class: "number optional" }, formatOverlap(term)),
      createHtml("td", { class: "number optional" }, formatNumber(term.foldEnrichment, 2)),
      createHtml("td", { class: "number" }, formatPValue(term.adjustedP)),
      createHtml("td", { class: "optional" }, createBar(term), term.significance.toFixed(1)),
    ),
  );
}
