// Entry point: initialise each component that the page contains.
//
// html.py concatenates all modules into one script, so their top-level names must be unique.

import { initClusters } from "./clusters.js";
import { sampleView } from "./data.js";
import {
  bindCopyButton,
  deferUntilNeeded,
  getCurrentSection,
  getElement,
  hideTooltip,
  setChildren,
} from "./dom.js";
import { initDownloads } from "./downloads.js";
import { initExcludedGenes } from "./excluded-genes.js";
import { initDrawer } from "./gene-card.js";
import { initGeneSets } from "./gene-sets.js";
import { initGenes } from "./genes.js";
import { initHeatmap } from "./heatmap.js";
import { initKSelection } from "./k-selection.js";
import { createConditionLegend } from "./profile-chart.js";
import { initResponders } from "./responders.js";
import { initRhythms } from "./rhythms.js";
import { initSamples } from "./samples.js";
import { initSlider } from "./slider.js";

// Element id: initialiser.
const COMPONENTS = {
  k: initSlider,
  clusters: initClusters,
  heatmap: () => deferUntilNeeded("heatmap", initHeatmap),
  "gene-sets": initGeneSets,
  "k-selection": initKSelection,
  responders: initResponders,
  rhythms: initRhythms,
  genes: initGenes,
  "excluded-genes": initExcludedGenes,
  samples: initSamples,
  methods: initMethods,
  drawer: initDrawer,
  downloads: initDownloads,
};

function initMethods() {
  const paragraphs = [getElement("methods-text"), ...getElement("references").children];
  bindCopyButton(getElement("copy-methods"), () =>
    paragraphs.map((paragraph) => paragraph.textContent).join("\n\n"),
  );
  const command = getElement("repeat-command");
  if (command) bindCopyButton(getElement("copy-command"), () => command.textContent);
}

function highlightCurrentSection() {
  const { id } = getCurrentSection();
  document.body.dataset.section = id;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${id}`;
}

getElement("unsupported").remove();
for (const legend of document.querySelectorAll("[data-legend]")) {
  setChildren(legend, createConditionLegend(sampleView));
}
for (const [id, initComponent] of Object.entries(COMPONENTS)) {
  if (getElement(id)) initComponent();
}
addEventListener("scroll", highlightCurrentSection);
// A tooltip that a tap opened has no pointer to leave it.
for (const type of ["wheel", "pointerdown", "touchmove"]) addEventListener(type, hideTooltip, true);
document.body.dataset.ready = "";
