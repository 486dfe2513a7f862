// The user interface state. Sections communicate only by watching and updating its keys.

import { data, profileView, sampleView } from "./data.js";
import { getElement, onRadioChange } from "./dom.js";

export const state = {
  k: data.k,
  /** The view that the cluster charts and the heat map show. */
  view: profileView,
  /** The contrast in the volcano plot, or null if there is no plot yet. */
  contrast: null,
  /** What the cluster charts show besides the mean: "band", "replicates" or "genes". */
  chartMode: "band",
  /** "linear" or "even". */
  timeAxis: "linear",
  hasSharedYAxis: false,
  /** The genes that match the search, or null if there is no search. */
  searchMatches: null,
  /** The gene in the drawer, or null. */
  selectedGene: null,
  /**
   * The gene table's filter: {status}, a cluster's {node}, {title, genes} with optional extra
   * `columns`, or {} for all genes. Setting one clears the search, unless it `keepsSearch`.
   */
  geneFilter: {},
  /** The range of genes in the heat map, as [start, stop). */
  viewport: [0, data.clusteredCount],
};

const watchers = [];

/** Call `callback` now, and after every update that sets one of `keys`. */
export function watchState(keys, callback) {
  watchers.push({ keys, callback });
  callback();
}

export function updateState(changes) {
  Object.assign(state, changes);
  for (const { keys, callback } of watchers) {
    if (keys.some((key) => key in changes)) callback();
  }
}

/** Apply `changes` to the state, then scroll to the section that shows them. */
export function navigateToSection(sectionId, changes) {
  updateState(changes);
  getElement(sectionId).scrollIntoView();
}

/** Link the radio group `name`, if the page has it, to `state.view`. */
export function bindViewSwitch(name) {
  const views = { profiles: profileView, samples: sampleView };
  onRadioChange(name, (value) => updateState({ view: views[value] }));
  watchState(["view"], () => {
    for (const input of document.getElementsByName(name)) {
      input.checked = views[input.value] === state.view;
    }
  });
}

/** Return whether the slider is at the saved k, the only k with confidence and stability. */
export const isSavedCut = () => state.k === data.k;

let cachedCut = { k: null };

function getCurrentCut() {
  if (cachedCut.k !== state.k) {
    const colours = data.colours.clusters;
    const clusters = (data.cuts[state.k] ?? []).map((node, index) => ({
      ...data.nodes[node],
      node,
      number: index + 1,
      colour: colours[index % colours.length],
    }));
    const labels = new Uint32Array(data.clusteredCount);
    for (const { number, start, stop } of clusters) labels.fill(number, start, stop);
    cachedCut = { k: state.k, clusters, labels };
  }
  return cachedCut;
}

/** Return the clusters at the slider's k, in order of cluster number. */
export const getClusters = () => getCurrentCut().clusters;

/** Return the cluster of `gene` at the slider's k, or undefined if it is not clustered. */
export const getGeneCluster = (gene) => getClusters()[getCurrentCut().labels[gene] - 1];
