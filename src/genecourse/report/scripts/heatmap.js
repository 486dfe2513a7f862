// The "Heat map" section: its controls, and the scene that the renderer and input handlers share.

import { createRange, data } from "./data.js";
import { getElement, onRadioChange } from "./dom.js";
import { downloadFile } from "./downloads.js";
import { formatCount, formatInteger } from "./format.js";
import { initHeatmapInteraction } from "./heatmap-interaction.js";
import { buildHeatmapColumns, buildHeatmapMatrix, downsampleRows } from "./heatmap-matrix.js";
import { computeHeatmapLayout, drawHeatmap } from "./heatmap-renderer.js";
import { bindViewSwitch, navigateToSection, state, watchState } from "./state.js";
import { buildTree } from "./tree.js";

const DOWNLOAD_PIXEL_RATIO = 3;

export function initHeatmap() {
  const canvas = getElement("heatmap-canvas");
  const centreCheckbox = getElement("heatmap-centre");
  const imputedCheckbox = getElement("heatmap-imputed"); // null if no value was imputed.
  const contrastSlider = getElement("heatmap-contrast");
  const scene = { tree: buildTree() };
  let columnMode = "samples";

  function updateMatrix() {
    scene.columns = buildHeatmapColumns(state.view.design, columnMode);
    scene.matrix = buildHeatmapMatrix(state.view, scene.columns, centreCheckbox.checked);
    scene.raster = null;
  }

  function renderScene(targetCanvas = canvas, pixelRatio = devicePixelRatio) {
    const { clientWidth: width, clientHeight: height } = canvas;
    if (!width) return;
    scene.layout = computeHeatmapLayout(width, height, scene.columns);
    const pixelRows = Math.ceil((scene.layout.bottom - scene.layout.top) * pixelRatio);
    // The renderer caches its bitmaps on the raster, so the contrast is part of the key.
    const cacheKey = String([state.viewport, pixelRows, contrastSlider.value]);
    if (scene.raster?.cacheKey !== cacheKey) {
      scene.raster = { cacheKey, ...downsampleRows(scene.matrix, state.viewport, pixelRows) };
    }

    const isCentred = centreCheckbox.checked;
    const { low, high, isDiverging } = state.view.colourRanges[isCentred ? "centred" : "uncentred"];
    const halfSpan = (high - low) / 2 / 2 ** contrastSlider.valueAsNumber;
    scene.limits = [(low + high) / 2 - halfSpan, (low + high) / 2 + halfSpan];
    scene.colourStops = isDiverging ? data.colours.diverging : data.colours.sequential;
    scene.valueTitle = isCentred ? state.view.centredValueTitle : state.view.valueTitle;
    scene.showImputed = imputedCheckbox?.checked;

    const size = { width: Math.round(width * pixelRatio), height: Math.round(height * pixelRatio) };
    if (targetCanvas.width !== size.width || targetCanvas.height !== size.height) {
      Object.assign(targetCanvas, size);
    }
    const context = targetCanvas.getContext("2d");
    context.setTransform(pixelRatio, 0, 0, pixelRatio, 0, 0);
    drawHeatmap(context, scene);
  }

  function rebuildScene() {
    updateMatrix();
    renderScene();
  }

  onRadioChange("column-mode", (mode) => {
    columnMode = mode;
    rebuildScene();
  });
  centreCheckbox.onchange = rebuildScene;
  for (const input of [imputedCheckbox, contrastSlider]) {
    input?.addEventListener("input", () => renderScene());
  }
  getElement("heatmap-download").onclick = () => {
    const downloadCanvas = document.createElement("canvas");
    renderScene(downloadCanvas, DOWNLOAD_PIXEL_RATIO);
    downloadCanvas.toBlob((blob) => downloadFile(`heatmap-k${state.k}.png`, blob));
  };
  getElement("heatmap-list").onclick = () => {
    const geneFilter = { title: "From the heat map", genes: createRange(...state.viewport) };
    navigateToSection("genes", { geneFilter });
  };

  bindViewSwitch("heatmap-view");
  watchState(["view"], () => {
    centreCheckbox.checked = !state.view.colourRanges.uncentred.isDiverging;
    updateMatrix();
  });
  watchState(["k", "view", "viewport", "searchMatches", "selectedGene"], renderScene);
  watchState(["viewport"], () => (getElement("heatmap-range").textContent = formatViewport()));
  const handleResize = initHeatmapInteraction(canvas, scene);
  new ResizeObserver(() => {
    renderScene();
    handleResize();
  }).observe(canvas);
}

function formatViewport() {
  const [start, stop] = state.viewport;
  if (stop - start === data.clusteredCount) return formatCount(data.clusteredCount, "gene");
  const [first, last, total] = [start + 1, stop, data.clusteredCount].map(formatInteger);
  return `Genes ${first} to ${last} of ${total}`;
}
