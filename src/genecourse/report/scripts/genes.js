// The "Genes" section: the search box, the filter menu, and the genes that they select.

import { findNearest } from "./chart.js";
import {
  createRange,
  data,
  geneCount,
  getGeneId,
  getGeneName,
  getGeneStatus,
  isSubsampled,
} from "./data.js";
import { bindCopyButton, createHtml, createLinkButton, getElement, setChildren } from "./dom.js";
import { buildGeneRows, downloadTsv } from "./downloads.js";
import { formatCount, formatInteger } from "./format.js";
import { createGeneCard } from "./gene-card.js";
import { initGeneTable } from "./gene-table.js";
import { searchGenes } from "./search.js";
import { getClusters, navigateToSection, state, updateState, watchState } from "./state.js";

const MAX_MATCH_CARDS = 8;
const MAX_UNMATCHED_NAMES = 30;
const allGenes = createRange(0, geneCount);

export const filterGenesByStatus = (status) =>
  allGenes.filter((gene) => getGeneStatus(gene).name === status);

export function initGenes() {
  const searchBox = getElement("search");
  const filterMenu = getElement("gene-filter");
  const table = initGeneTable();
  let unmatchedNames = [];
  let filterOptions = [];

  function runSearch(stateChanges) {
    const query = searchBox.value;
    const { genes, unmatched } = query.trim() ? searchGenes(query) : { genes: null, unmatched: [] };
    unmatchedNames = unmatched;
    updateState({ searchMatches: genes, ...stateChanges });
  }

  function clearSearch() {
    searchBox.value = "";
    runSearch();
  }

  const exampleNames = [0, data.clusteredCount >> 1, geneCount - 1].map((gene) =>
    getGeneName(Math.min(gene, geneCount - 1)),
  );
  searchBox.placeholder = `e.g. ${[...new Set(exampleNames)].join(", ").slice(0, 36)}`;
  getElement("search-link").onclick = () =>
    setTimeout(() => searchBox.focus({ preventScroll: true }));
  searchBox.oninput = () => runSearch({ geneFilter: { keepsSearch: true } });
  filterMenu.onchange = () =>
    updateState({ geneFilter: filterOptions[filterMenu.selectedIndex].filter });
  for (const button of document.querySelectorAll("[data-status]")) {
    const { status } = button.dataset;
    button.onclick = () => navigateToSection("genes", { geneFilter: { status } });
  }
  bindCopyButton(getElement("copy-ids"), () => table.getSortedGenes().map(getGeneId).join("\n"));
  getElement("download-list").onclick = () =>
    downloadTsv(`listed-genes-k${state.k}.tsv`, buildGeneRows(table.getSortedGenes()));

  // This watcher runs before the next one, so that an old search cannot empty a new list.
  watchState(["geneFilter"], () => {
    if (state.searchMatches && !state.geneFilter.keepsSearch) clearSearch();
  });
  let previousState = {};
  watchState(["k", "timeAxis", "geneFilter", "searchMatches"], () => {
    const { geneFilter, searchMatches } = state;
    filterOptions = buildFilterOptions();
    const currentFilter = "node" in geneFilter ? followNode(geneFilter.node) : geneFilter;
    const selectedOption =
      filterOptions.find(({ filter }) => isSameFilter(filter, currentFilter)) ?? filterOptions[0];
    setChildren(
      filterMenu,
      filterOptions.map((option) =>
        createHtml("option", { selected: option === selectedOption }, option.title),
      ),
    );
    const genes = intersectWithSearch(selectedOption.getGenes());
    const keepPage =
      previousState.geneFilter === geneFilter && previousState.searchMatches === searchMatches;
    table.setGenes(genes, keepPage);
    previousState = { geneFilter, searchMatches };
    setChildren(
      getElement("search-summary"),
      searchMatches && [
        createHtml("span", {}, formatSearchSummary(genes.length, selectedOption, unmatchedNames)),
        createLinkButton("Clear the search", clearSearch),
      ],
    );
    setChildren(
      getElement("match-cards"),
      searchMatches && genes.slice(0, MAX_MATCH_CARDS).map((gene) => createGeneCard(gene, true)),
    );
  });
}

/** Return the filter of the cluster that shares the most genes with `node`, at the slider's k. */
function followNode(node) {
  const { start, stop } = data.nodes[node];
  const countShared = (cluster) => Math.min(cluster.stop, stop) - Math.max(cluster.start, start);
  return { node: findNearest(getClusters(), (cluster) => -countShared(cluster)).node };
}

const isSameFilter = (a, b) => ["status", "node", "genes"].every((key) => a[key] === b[key]);

/** Return the filter menu's options: all genes, any explicit list, each status, each cluster. */
function buildFilterOptions() {
  const { geneFilter } = state;
  return [
    { title: "All genes", filter: {}, getGenes: () => allGenes },
    geneFilter.genes && {
      title: geneFilter.title,
      filter: geneFilter,
      getGenes: () => geneFilter.genes,
    },
    ...data.statuses.map(({ name, title, count }) => ({
      title: `${title} (${formatInteger(count)})`,
      filter: { status: name },
      getGenes: () => filterGenesByStatus(name),
    })),
    ...getClusters().map(({ node, number, size, start, stop }) => ({
      title: `Cluster ${number} (${formatInteger(size)})`,
      filter: { node },
      getGenes: () => allGenes.slice(start, stop),
    })),
  ].filter(Boolean);
}

/** Return the search matches that are among `genes`, or all of `genes` if there is no search. */
function intersectWithSearch(genes) {
  if (!state.searchMatches) return genes;
  if (genes === allGenes) return state.searchMatches;
  const filteredGenes = new Set(genes);
  return state.searchMatches.filter((gene) => filteredGenes.has(gene));
}

function formatSearchSummary(listedCount, filterOption, unmatchedNames) {
  const matchCount = state.searchMatches.length;
  const sentences = [`Found ${formatCount(matchCount, "gene")}.`];
  if (listedCount < matchCount) {
    sentences.push(`Showing the ${formatInteger(listedCount)} in “${filterOption.title}”.`);
  }
  if (unmatchedNames.length) {
    const prefix = isSubsampled ? "Not embedded in this page (see genes.tsv)" : "Not found";
    const omittedCount = unmatchedNames.length - MAX_UNMATCHED_NAMES;
    const suffix = omittedCount > 0 ? ` and ${formatInteger(omittedCount)} more` : "";
    sentences.push(
      `${prefix}: ${unmatchedNames.slice(0, MAX_UNMATCHED_NAMES).join(", ")}${suffix}`,
    );
  }
  return sentences.join(" ");
}
