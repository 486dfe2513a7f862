// Hovering, zooming and scrolling in the heat map, by mouse, touch, wheel, buttons and keyboard.

import { data, getGeneId, getGeneSymbol } from "./data.js";
import { getElement, hideTooltip, showTooltip } from "./dom.js";
import { clamp, formatCount, formatNumber } from "./format.js";
import { computeTreeScale } from "./heatmap-renderer.js";
import { getNormalisedOffset } from "./model.js";
import { getGeneCluster, state, updateState, watchState } from "./state.js";
import { LEAF } from "./tree.js";

const MIN_VIEWPORT_ROWS = 20;
const DRAG_THRESHOLD_PIXELS = 5;

const getViewportLength = () => state.viewport[1] - state.viewport[0];

/** Return the valid [start, stop] viewport that is nearest to `length` genes from `start`. */
function clampViewport(start, length) {
  const rowCount = clamp(Math.round(length), MIN_VIEWPORT_ROWS, data.clusteredCount);
  const centredStart = Math.round(start - Math.max(rowCount - length, 0) / 2);
  const clampedStart = clamp(centredStart, 0, data.clusteredCount - rowCount);
  return [clampedStart, clampedStart + rowCount];
}

export const computeViewportAround = (gene) =>
  clampViewport(gene - MIN_VIEWPORT_ROWS, 2 * MIN_VIEWPORT_ROWS);

const setViewport = (start, length) => updateState({ viewport: clampViewport(start, length) });

const resetViewport = () => setViewport(0, data.clusteredCount);

/** Magnify the viewport by `factor`, keeping the gene position `anchor` fixed on the screen. */
function zoomViewport(factor, anchor = state.viewport[0] + getViewportLength() / 2) {
  const length = clamp(getViewportLength() / factor, MIN_VIEWPORT_ROWS, data.clusteredCount);
  setViewport(anchor - ((anchor - state.viewport[0]) * length) / getViewportLength(), length);
}

const scrollViewport = (rowCount) => setViewport(state.viewport[0] + rowCount, getViewportLength());

/** Attach all input handlers. Return a function to call after the canvas has been resized. */
export function initHeatmapInteraction(canvas, scene) {
  const [zoomIn, zoomOut, zoomReset] = ["zoom-in", "zoom-out", "zoom-reset"].map(getElement);
  zoomIn.onclick = () => zoomViewport(2);
  zoomOut.onclick = () => zoomViewport(0.5);
  zoomReset.onclick = resetViewport;
  watchState(["viewport"], () => {
    zoomIn.disabled = getViewportLength() <= MIN_VIEWPORT_ROWS;
    zoomOut.disabled = zoomReset.disabled = getViewportLength() === data.clusteredCount;
    // While zoomed in, a finger scrolls the rows; otherwise it scrolls the page.
    canvas.style.touchAction = zoomReset.disabled ? "pan-y" : "none";
  });
  attachPointerHandlers(canvas, scene);
  attachTouchHandlers(canvas, scene);
  attachWheelHandler(canvas, scene);
  attachKeyboardHandler(canvas, scene);
  watchState(["view", "viewport"], clearSelection);
  return initScrollbar(scene);
}

/** Convert a canvas `y` to a fractional gene position within the viewport. */
const getViewportPosition = (scene, y) => clamp(scene.layout.getPosition(y), ...state.viewport);

/** Outline the genes in `range`, from x = `left` to `right`. */
function showSelection({ layout }, range, left = layout.left, right = layout.right) {
  const selection = getElement("heatmap-selection");
  const [top, bottom] = range.map((position) => layout.getY(clamp(position, ...state.viewport)));
  const bounds = { left, top: top - 1, width: right - left, height: bottom - top + 2 };
  for (const [name, pixels] of Object.entries(bounds)) selection.style[name] = `${pixels}px`;
  selection.hidden = false;
}

function clearSelection() {
  getElement("heatmap-selection").hidden = true;
  hideTooltip();
}

/** Open the gene of a `findTarget` result, or zoom to its branch or cluster. */
function activateTarget(target) {
  if ("gene" in target) updateState({ selectedGene: target.gene });
  else setViewport(target.range[0], target.range[1] - target.range[0]);
}

/** Handle a mouse or a pen: hover for a tooltip, click to activate, and drag to zoom. */
function attachPointerHandlers(canvas, scene) {
  let pointerDownY = null;
  const isDragging = (event) =>
    pointerDownY !== null && Math.abs(event.offsetY - pointerDownY) > DRAG_THRESHOLD_PIXELS;
  const getDragRange = (event) =>
    [pointerDownY, event.offsetY].map((y) => getViewportPosition(scene, y)).sort((a, b) => a - b);

  canvas.onpointerdown = (event) => {
    if (event.button || event.pointerType === "touch") return;
    pointerDownY = event.offsetY;
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (event.pointerType === "touch") return;
    const target = isDragging(event) ? null : findTarget(scene, event.offsetX, event.offsetY);
    if (target) {
      showSelection(scene, target.range, target.left);
      showTooltip(event, target.tooltipLines);
    } else {
      clearSelection();
      if (isDragging(event)) showSelection(scene, getDragRange(event));
    }
  };
  canvas.onpointerup = (event) => {
    if (pointerDownY === null) return;
    const target = isDragging(event)
      ? { range: getDragRange(event) }
      : findTarget(scene, event.offsetX, event.offsetY);
    if (target) activateTarget(target);
    pointerDownY = null;
  };
  canvas.onpointercancel = () => (pointerDownY = null);
  canvas.onpointerleave = (event) => event.pointerType !== "touch" && clearSelection();
}

/** Handle fingers: tap to activate, drag to scroll, and pinch to zoom. */
function attachTouchHandlers(canvas, scene) {
  const touches = new Map();
  let gesture = null;
  const listen = (type, handler) =>
    canvas.addEventListener(type, (event) => event.pointerType === "touch" && handler(event));

  /** Return the mean y of the fingers, and the distance between the first two or else 1. */
  function measureTouches() {
    const [a, b = a] = touches.values();
    return { y: (a.y + b.y) / 2, spread: Math.hypot(a.x - b.x, a.y - b.y) || 1 };
  }

  function startGesture(isTap) {
    const { y, spread } = measureTouches();
    const position = getViewportPosition(scene, y);
    gesture = { y, spread, position, length: getViewportLength(), isTap };
  }

  const trackTouch = (event) =>
    touches.set(event.pointerId, { x: event.offsetX, y: event.offsetY });
  listen("pointerdown", (event) => {
    trackTouch(event);
    startGesture(touches.size === 1);
  });
  listen("pointermove", (event) => {
    if (!touches.has(event.pointerId)) return;
    trackTouch(event);
    const { y, spread } = measureTouches();
    gesture.isTap &&= Math.abs(y - gesture.y) <= 2 * DRAG_THRESHOLD_PIXELS;
    if (gesture.isTap) return;
    const { top, bottom } = scene.layout;
    const length = clamp(
      (gesture.length * gesture.spread) / spread,
      MIN_VIEWPORT_ROWS,
      data.clusteredCount,
    );
    setViewport(gesture.position - (length * (y - top)) / (bottom - top), length);
  });
  listen("pointercancel", (event) => touches.delete(event.pointerId));
  listen("pointerup", (event) => {
    touches.delete(event.pointerId);
    if (touches.size) startGesture(false);
  });
  // Unlike pointerup, click comes after the browser has moved the focus for a tap.
  canvas.addEventListener("click", (event) => {
    const target = gesture?.isTap && findTarget(scene, event.offsetX, event.offsetY);
    gesture = null;
    if (!target) return;
    activateTarget(target);
    if (!("gene" in target)) return;
    showSelection(scene, target.range);
    showTooltip(event, target.tooltipLines);
  });
}

/** Hit-test (x, y). Return the gene `range` and tooltip of the branch, cluster or cell, or null. */
function findTarget({ layout, tree, columns, matrix }, x, y) {
  if (y < layout.top || y >= layout.bottom) return null;
  const gene = Math.min(Math.floor(layout.getPosition(y)), state.viewport[1] - 1);
  const cluster = getGeneCluster(gene);
  if (x < layout.treeRight) {
    const { getMergeX } = computeTreeScale(tree, layout);
    const merge = tree.descendTowards(gene, (_, parent) => getMergeX(parent) < x - 2);
    if (merge === LEAF) return null;
    const [start, stop] = [tree.start[merge], tree.stop[merge]];
    const tooltipLines = [`Branch of ${formatCount(stop - start, "gene")}`, "Click to zoom"];
    return { range: [start, stop], tooltipLines, left: Math.max(getMergeX(merge) - 2, 0) };
  }
  if (x < layout.left) {
    const tooltipLines = [
      `Cluster ${cluster.number}: ${formatCount(cluster.size, "gene")}`,
      cluster.caption,
    ];
    return { range: [cluster.start, cluster.stop], tooltipLines, left: layout.treeRight };
  }
  const tooltipLines = [
    [getGeneSymbol(gene), getGeneId(gene)].filter(Boolean).join(" · "),
    `Cluster ${cluster.number}`,
  ];
  if (x < layout.right) {
    const column = layout.columnLefts.findLastIndex((left) => left <= x);
    const { point, samples } = columns[column];
    const cell = gene * columns.length + column;
    const [value, imputedLevel] = [matrix.values[cell], matrix.imputedLevels[cell]];
    tooltipLines.push(
      `${state.view.formatPoint(point)}: ${Number.isNaN(value) ? "missing" : `≈ ${formatNumber(value)}`}`,
      ...describeCellSource(samples, imputedLevel),
      ...describeNormalisedValue(gene, samples),
    );
  }
  return { gene, range: [gene, gene + 1], tooltipLines };
}

/** Return the tooltip lines that say what a cell was computed from. */
function describeCellSource(samples, imputedLevel) {
  if (state.view.isFitted) {
    return [state.view.valueTitle, imputedLevel > 0 && "Largely from imputed values"];
  }
  return [
    samples.length > 1 ? `Mean of ${samples.length}` : state.view.design.samples[samples[0]].name,
    imputedLevel > 0 && (imputedLevel < 255 ? "Partly imputed" : "Imputed, not measured"),
  ];
}

/** Return the tooltip lines that name a cell's scale, and give its value before any adjustment. */
function describeNormalisedValue(gene, samples) {
  if (!data.normalised || state.view.isFitted) return [];
  const values = samples
    .map((sample) => state.view.computeMean(gene, [sample]) + getNormalisedOffset(gene, sample))
    .filter(Number.isFinite);
  if (!values.length) return [];
  const mean = values.reduce((sum, value) => sum + value) / values.length;
  const { isAdjusted } = data.normalised;
  return [
    isAdjusted && "Adjusted for replicate, batch or covariate",
    `Normalised, before ${isAdjusted ? "adjusting and " : ""}scaling: ≈ ${formatNumber(mean)}`,
  ];
}

function attachWheelHandler(canvas, scene) {
  let fractionalRows = 0;
  const handleWheel = (event) => {
    // Browsers report a pinch gesture as a wheel event with ctrlKey set.
    if (event.ctrlKey || event.metaKey) {
      const anchor = getViewportPosition(scene, event.offsetY);
      zoomViewport(Math.exp(-clamp(event.deltaY, -40, 40) / 80), anchor);
    } else {
      const [start, stop] = state.viewport;
      const isAtLimit = event.deltaY < 0 ? start === 0 : stop === data.clusteredCount;
      if (isAtLimit) return; // Let the page scroll instead.
      fractionalRows += event.deltaY / scene.layout.rowHeight;
      scrollViewport(Math.trunc(fractionalRows));
      fractionalRows %= 1;
    }
    event.preventDefault();
  };
  canvas.addEventListener("wheel", handleWheel, { passive: false });
}

/** Handle keys: a cursor moves between the cells, and shows and announces each one's tooltip. */
function attachKeyboardHandler(canvas, scene) {
  let cursor = null;

  function moveCursor(geneOffset, columnOffset) {
    const [start, stop] = state.viewport;
    const isVisible = cursor && cursor.gene >= start && cursor.gene < stop;
    const gene = isVisible ? clamp(cursor.gene + geneOffset, 0, data.clusteredCount - 1) : start;
    const column = clamp(cursor ? cursor.column + columnOffset : 0, 0, scene.columns.length - 1);
    cursor = { gene, column };
    if (gene < start || gene >= stop) scrollViewport(geneOffset);
    const { columnLefts, columnWidth, getY } = scene.layout;
    const [left, y] = [columnLefts[column], getY(gene + 0.5)];
    const { range, tooltipLines } = findTarget(scene, left + columnWidth / 2, y);
    const bounds = canvas.getBoundingClientRect();
    showSelection(scene, range, left, left + columnWidth);
    showTooltip(
      { clientX: bounds.left + left + columnWidth / 2, clientY: bounds.top + y },
      tooltipLines,
    );
    getElement("heatmap-cell").textContent = tooltipLines.filter(Boolean).join(". ");
  }

  /** Zoom around the cursor, if there is one. */
  const zoom = (factor) =>
    zoomViewport(factor, cursor ? clamp(cursor.gene + 0.5, ...state.viewport) : undefined);
  const actions = {
    "+": () => zoom(2),
    "=": () => zoom(2),
    "-": () => zoom(0.5),
    0: resetViewport,
    ArrowUp: () => moveCursor(-1, 0),
    ArrowDown: () => moveCursor(1, 0),
    ArrowLeft: () => moveCursor(0, -1),
    ArrowRight: () => moveCursor(0, 1),
    Enter: () => {
      moveCursor(0, 0);
      activateTarget(cursor);
    },
    PageUp: () => scrollViewport(-getViewportLength()),
    PageDown: () => scrollViewport(getViewportLength()),
  };
  canvas.onblur = clearSelection;
  canvas.onkeydown = (event) => {
    if (!(event.key in actions) || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    actions[event.key]();
  };
}

/**
 * Link the viewport to a native scrollbar, whose content is a spacer as tall as all rows together.
 * Return the function that updates the scrollbar.
 */
function initScrollbar(scene) {
  const scrollbar = getElement("heatmap-scrollbar");
  let syncedScrollTop = 0;
  function syncScrollbar() {
    if (!scene.layout) return;
    const { top, bottom, rowHeight } = scene.layout;
    Object.assign(scrollbar.style, { top: `${top}px`, height: `${Math.ceil(bottom - top)}px` });
    scrollbar.firstChild.style.height = `${Math.floor(data.clusteredCount * rowHeight)}px`;
    scrollbar.scrollTop = state.viewport[0] * rowHeight;
    syncedScrollTop = scrollbar.scrollTop;
  }
  scrollbar.onscroll = () => {
    if (scrollbar.scrollTop === syncedScrollTop) return; // Caused by syncScrollbar.
    setViewport(scrollbar.scrollTop / scene.layout.rowHeight, getViewportLength());
  };
  watchState(["viewport"], syncScrollbar);
  return syncScrollbar;
}
