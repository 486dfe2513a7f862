// The "Clusters" section: one card per cluster.

import { data, design, profileView } from "./data.js";
import {
  createBadge,
  createHtml,
  createLinkButton,
  getElement,
  onRadioChange,
  setChildren,
} from "./dom.js";
import { formatCount, formatInteger, formatPValue } from "./format.js";
import { createTermButton } from "./gene-sets.js";
import {
  computeBand,
  computeValueRange,
  createClusterChart,
  createConditionLegend,
  getClusterMoments,
} from "./profile-chart.js";
import {
  bindViewSwitch,
  getClusters,
  getGeneCluster,
  isSavedCut,
  navigateToSection,
  state,
  updateState,
  watchState,
} from "./state.js";

const MAX_CARD_TERMS = 3;
const STABILITY_TOOLTIP = "How well the cluster is recovered from resampled data, from 0 to 1";
// The lower limit of each grade, as page.html states them.
const STABILITY_GRADES = [
  [0.75, "high"],
  [0.6, "fair"],
  [0, "low"],
];
const CHART_CAPTIONS = {
  band: "Lines are means; bands are ± 1 standard deviation over the genes.",
  replicates: `Thick lines are means; ${design.isPaired ? "thin lines" : "dots"} are replicates.`,
  genes: "Thick lines are means; thin lines are a sample of the genes.",
};

export function initClusters() {
  bindViewSwitch("cluster-view");
  watchState(["view"], () =>
    setChildren(getElement("cluster-legend"), createConditionLegend(state.view)),
  );
  onRadioChange("chart-mode", (chartMode) => updateState({ chartMode }));
  onRadioChange("time-axis", (timeAxis) => updateState({ timeAxis }));
  getElement("shared-y-axis").onchange = (event) =>
    updateState({ hasSharedYAxis: event.target.checked });

  // A node's chart does not depend on k, so moving the slider draws only the new nodes.
  const chartCache = new Map();
  let cachedOptions = "";
  watchState(["k", "view", "chartMode", "timeAxis", "hasSharedYAxis", "searchMatches"], () => {
    const sharedRange = state.hasSharedYAxis ? computeSharedRange() : null;
    const options = String([state.view.valueTitle, state.chartMode, state.timeAxis, sharedRange]);
    if (options !== cachedOptions) chartCache.clear();
    cachedOptions = options;
    const matchCounts = new Uint32Array(state.k + 1);
    for (const gene of state.searchMatches ?? []) matchCounts[getGeneCluster(gene)?.number ?? 0]++;
    const cards = getClusters().map((cluster) => {
      const { node, number } = cluster;
      if (!chartCache.has(node)) chartCache.set(node, createClusterChart(cluster, sharedRange));
      return createClusterCard(cluster, chartCache.get(node), matchCounts[number]);
    });
    setChildren(getElement("cluster-cards"), cards);
    getElement("clusters-caption").textContent = formatClustersCaption();
  });
}

function formatClustersCaption() {
  const sentences = [
    `${state.view.valueTitle}${state.view.isDifference ? "; 0 is no effect" : ""}.`,
    state.view.hasMeans ? CHART_CAPTIONS[state.chartMode] : "Dots are the samples’ means.",
  ];
  if (state.view !== profileView && profileView.isDifference) {
    sentences.push("The clusters and their descriptions are still those of the difference.");
  }
  if (getElement("gene-sets")) sentences.push("Gene sets are listed with their adjusted p.");
  if (!isSavedCut() && data.stability.some(Number.isFinite)) {
    sentences.push("Run the command above to compute stability at this k.");
  }
  return sentences.join(" ");
}

/** Return a y range that contains the charts of all clusters. */
function computeSharedRange() {
  if (state.chartMode !== "genes") {
    const values = getClusters()
      .map(getClusterMoments)
      .map((moments) => [computeBand(moments), moments.sampleMeans]);
    return computeValueRange(values.flat(3), state.view);
  }
  const { offsets, steps } = state.view;
  const extremes = [];
  for (let gene = 0; gene < data.clusteredCount; gene++) {
    extremes.push(offsets[gene], offsets[gene] + data.maxCode * steps[gene]);
  }
  return computeValueRange(extremes, state.view);
}

function createStabilityGrade(stability) {
  const [, grade] = STABILITY_GRADES.find(([limit]) => Number(stability.toFixed(2)) >= limit);
  return createHtml("span", { class: `grade ${grade}` }, grade);
}

function createClusterCard(cluster, chart, matchCount) {
  const { number, node, colour, size, caption, start, stop, terms } = cluster;
  const stability = isSavedCut() ? data.stability[number - 1] : null;
  const topTerms = terms.filter(({ rank }) => rank < MAX_CARD_TERMS);
  const listMatches = () => navigateToSection("genes", { geneFilter: { node, keepsSearch: true } });
  const createTermItem = (term) =>
    createHtml(
      "li",
      {},
      createTermButton(cluster, term),
      createHtml("span", { class: "muted", title: "Adjusted p" }, formatPValue(term.adjustedP)),
    );
  return createHtml(
    "article",
    { class: "card" },
    createHtml(
      "header",
      {},
      createBadge(cluster),
      createHtml("h3", {}, formatCount(size, "gene")),
      stability !== null &&
        createHtml(
          "span",
          { class: "muted", title: STABILITY_TOOLTIP },
          `Stability ${stability.toFixed(2)} `,
          createStabilityGrade(stability),
        ),
    ),
    createHtml("div", { style: `color: ${colour}` }, chart),
    createHtml("p", { class: "description" }, caption),
    topTerms.length > 0 && createHtml("ul", { class: "terms" }, topTerms.map(createTermItem)),
    createHtml(
      "div",
      { class: "actions" },
      createLinkButton("List genes", () => navigateToSection("genes", { geneFilter: { node } })),
      createLinkButton("Heat map", () => navigateToSection("heatmap", { viewport: [start, stop] })),
      matchCount > 0 &&
        createHtml(
          "button",
          { class: "link match-count", onclick: listMatches },
          `${formatInteger(matchCount)} found`,
        ),
    ),
  );
}
