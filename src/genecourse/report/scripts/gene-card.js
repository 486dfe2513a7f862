// Cards for one gene: a summary card, and the detail card in the drawer.

import {
  data,
  getGeneId,
  getGeneName,
  getGeneStatus,
  getGeneSymbol,
  hasDerivedProfiles,
  profileView,
  sampleView,
} from "./data.js";
import { createBadge, createHtml, createLinkButton, getElement, setChildren } from "./dom.js";
import { formatNumber } from "./format.js";
import {
  createEvidenceTables,
  formatExclusionReason,
  formatLargestFoldChange,
} from "./gene-evidence.js";
import { computeViewportAround } from "./heatmap-interaction.js";
import { createConditionLegend, createGeneChart } from "./profile-chart.js";
import {
  getGeneCluster,
  isSavedCut,
  navigateToSection,
  state,
  updateState,
  watchState,
} from "./state.js";

/** Return a column's title, with the saved k if the column depends on k and another is selected. */
export const formatColumnTitle = ({ title, dependsOnK }) =>
  dependsOnK && !isSavedCut() ? `${title} (k = ${data.k})` : title;

export function formatStatistic({ decimals, values }, gene) {
  const value = values[gene] ?? "";
  if (typeof value !== "number") return value;
  if (decimals && value < 1e4) return value.toFixed(decimals);
  return Number.isInteger(value) ? String(value) : formatNumber(value);
}

/** Create the badge of the gene's cluster or, if it is not clustered, a label with its status. */
export function createAssignmentLabel(gene) {
  const cluster = getGeneCluster(gene);
  if (cluster) return createBadge(cluster);
  const { name, title } = getGeneStatus(gene);
  return createHtml("span", {}, createHtml("i", { class: `dot ${name}` }), title);
}

/** Wrap `chart` in an element that has the colour of the gene's cluster. */
export const applyClusterColour = (gene, chart) =>
  createHtml(
    "div",
    { style: `color: ${getGeneCluster(gene)?.colour ?? data.colours.muted}` },
    chart,
  );

function formatViewCaption(view) {
  if (view === sampleView) return "Samples";
  return view.isFitted && !view.isDifference ? `Fitted ${view.valueTitle}` : view.valueTitle;
}

/** Create the chart of the clustered profile and, if that is derived, one of the samples. */
function createGeneCharts(gene, width, height) {
  const views = hasDerivedProfiles ? [profileView, sampleView] : [profileView];
  const chartHeight = hasDerivedProfiles ? 0.8 * height : height;
  return views.map((view) => [
    hasDerivedProfiles && createHtml("p", { class: "muted" }, formatViewCaption(view)),
    applyClusterColour(gene, createGeneChart(gene, view, width, chartHeight)),
  ]);
}

const createGeneHeading = (gene) =>
  createHtml(
    "h3",
    {},
    getGeneName(gene),
    " ",
    getGeneSymbol(gene) && createHtml("span", { class: "muted" }, getGeneId(gene)),
  );

export function createGeneCard(gene, showsReason = false) {
  const cluster = getGeneCluster(gene);
  const status = getGeneStatus(gene).name;
  const statistics = data.genes.statistics
    .filter((column) => column.cardStatuses.includes(status) && formatStatistic(column, gene))
    .map((column) => `${formatColumnTitle(column)}: ${formatStatistic(column, gene)}`);
  const summary = [cluster && `Cluster ${cluster.number}`, ...statistics].filter(Boolean);
  return createHtml(
    "article",
    { class: "card" },
    createHtml("header", {}, createGeneHeading(gene), createAssignmentLabel(gene)),
    createGeneCharts(gene, 260, 170),
    [summary.join(" · "), formatLargestFoldChange(gene)].map((text) =>
      text ? createHtml("p", {}, text) : null,
    ),
    showsReason &&
      !cluster &&
      createHtml("p", { class: "muted reason" }, formatExclusionReason(gene)),
    createHtml(
      "div",
      { class: "actions" },
      createLinkButton("Details", () => updateState({ selectedGene: gene })),
    ),
  );
}

const closeDrawer = () => updateState({ selectedGene: null });

export function initDrawer() {
  const drawer = getElement("drawer");
  addEventListener("keydown", (event) => event.key === "Escape" && closeDrawer());
  watchState(["selectedGene", "k", "timeAxis"], () => {
    drawer.hidden = state.selectedGene === null;
    setChildren(drawer, !drawer.hidden && createDetailCard(state.selectedGene));
  });
  // The drawer is last in the document, so the focus must move to it, and back when it closes.
  let opener = null;
  watchState(["selectedGene"], () => {
    if (drawer.hidden) {
      opener?.focus({ preventScroll: true });
      opener = null;
    } else {
      if (!drawer.contains(document.activeElement)) opener = document.activeElement;
      drawer.scrollTop = 0;
      drawer.focus({ preventScroll: true });
    }
  });
}

function createDetailCard(gene) {
  const cluster = getGeneCluster(gene);
  const status = getGeneStatus(gene);
  const properties = [
    cluster
      ? [`Cluster ${cluster.number}`, cluster.caption]
      : [status.title, formatExclusionReason(gene)],
    ...data.genes.statistics
      .filter(({ name, inDetails }) => inDetails && (!cluster || name !== "nearest_cluster"))
      .map((column) => [formatColumnTitle(column), formatStatistic(column, gene)]),
    ...data.genes.annotations.map(({ name, values }) => [name, values[gene]]),
  ].filter(([, text]) => text);
  const closeButton = createHtml(
    "button",
    { class: "icon", "aria-label": "Close", onclick: closeDrawer },
    "×",
  );
  const hasImputedValues = sampleView.design.samples.some((_, sample) =>
    sampleView.isImputed(gene, sample),
  );
  const showInHeatmap = () =>
    navigateToSection("heatmap", { viewport: computeViewportAround(gene) });
  return createHtml(
    "article",
    { class: "card" },
    createHtml("header", {}, createGeneHeading(gene), createAssignmentLabel(gene), closeButton),
    createGeneCharts(gene, 360, 210),
    createHtml(
      "div",
      { class: "legend" },
      createConditionLegend(sampleView),
      hasImputedValues && createHtml("span", { class: "muted" }, "○ Imputed value"),
    ),
    createHtml(
      "dl",
      { class: "properties" },
      properties.map(([name, text]) => [createHtml("dt", {}, name), createHtml("dd", {}, text)]),
    ),
    createEvidenceTables(gene),
    cluster &&
      createHtml(
        "div",
        { class: "actions" },
        createLinkButton("Show in the heat map", showInHeatmap),
      ),
  );
}
