// Draw the heat map's viewport on a canvas: dendrogram, cluster strip, cells, labels and legend.

import { createBitmap, createValueColourScale } from "./colours.js";
import { data, getGeneName } from "./data.js";
import {
  clamp,
  FONT_FAMILY,
  formatCount,
  formatNumber,
  measureTextWidth,
  selectVisibleLabels,
  truncateText,
} from "./format.js";
import { getClusters, getGeneCluster, state } from "./state.js";
import { LEAF } from "./tree.js";

// Lengths in CSS pixels.
const FONT_SIZE = 11;
const MAX_ROW_HEIGHT = 26;
const STRIP_WIDTH = 24;
const CONDITION_SPACING = 4;
const MAX_LABEL_OFFSET = 50;
const FOOTER_HEIGHT = 66;

/** Compute the positions of the heat map's parts for this canvas size and the current viewport. */
export function computeHeatmapLayout(width, height, columns) {
  const [start, stop] = state.viewport;
  const { design, hasMultipleConditions } = state.view;
  const conditionCount = design.conditions.length;
  const isNarrow = width < 640;
  const treeRight = isNarrow ? 36 : 150;
  const left = treeRight + STRIP_WIDTH + 6;
  const right = width - (isNarrow ? 72 : 120);
  const top = hasMultipleConditions ? 26 : 6;
  const rowHeight = Math.min((height - FOOTER_HEIGHT - top) / (stop - start), MAX_ROW_HEIGHT);
  const spacing = Math.min(CONDITION_SPACING, (0.1 * (right - left)) / conditionCount);
  const columnWidth = (right - left - spacing * (conditionCount - 1)) / columns.length;
  return {
    width,
    height,
    isNarrow,
    treeRight,
    left,
    right,
    top,
    rowHeight,
    columnWidth,
    bottom: top + rowHeight * (stop - start),
    columnLefts: columns.map(
      ({ point }, index) => left + index * columnWidth + spacing * point.condition,
    ),
    getY: (position) => top + (position - start) * rowHeight,
    getPosition: (y) => start + (y - top) / rowHeight,
  };
}

/** Return the lowest merge that contains the viewport, and an x scale that puts it leftmost. */
export function computeTreeScale(tree, layout) {
  const [start, stop] = state.viewport;
  const root = tree.descendTowards(start, (merge) => tree.stop[merge] >= stop);
  let maxHeight = 0;
  for (let merge = start; merge < stop - 1; merge++) {
    maxHeight = Math.max(maxHeight, tree.getHeight(merge));
  }
  const pixelsPerUnit = (layout.treeRight - 2) / (maxHeight || 1);
  return { root, getMergeX: (merge) => layout.treeRight - tree.getHeight(merge) * pixelsPerUnit };
}

export function drawHeatmap(context, scene) {
  const { layout } = scene;
  context.fillStyle = "#fff";
  context.fillRect(0, 0, layout.width, layout.height);
  context.imageSmoothingEnabled = false;
  const getColour = createValueColourScale(scene.colourStops, scene.limits, data.colours.missing);
  drawCells(context, scene, getColour);
  if (scene.showImputed) drawImputedMarkers(context, scene);
  drawTree(context, scene);
  drawClusterStrip(context, layout);
  drawGeneLabels(context, layout);
  drawColumnLabels(context, scene);
  drawLegend(context, scene, getColour);
}

function drawText(context, text, x, y, style = {}) {
  const { align = "left", colour = data.colours.text, weight = 400 } = style;
  Object.assign(context, { textAlign: align, textBaseline: "middle", fillStyle: colour });
  context.font = `${weight} ${FONT_SIZE}px ${FONT_FAMILY}`;
  context.fillText(text, x, y);
}

/** Group consecutive columns with equal `getKey(point)` into {point, first, count, left, width}. */
function groupColumns({ columns, layout }, getKey) {
  const groups = [];
  columns.forEach(({ point }, index) => {
    if (!groups.length || getKey(groups.at(-1).point) !== getKey(point)) {
      groups.push({ point, first: index, count: 0, left: layout.columnLefts[index] });
    }
    const group = groups.at(-1);
    group.width = ++group.count * layout.columnWidth;
  });
  return groups;
}

const groupColumnsByCondition = (scene) => groupColumns(scene, (point) => point.condition);
const groupColumnsByPoint = (scene) => groupColumns(scene, (point) => point);

function drawCells(context, scene, getColour) {
  const { raster, layout } = scene;
  const { top, bottom, columnWidth } = layout;
  const height = bottom - top;
  raster.valueBitmap ??= createBitmap(raster.width, raster.height, (cell) =>
    getColour(raster.values[cell]),
  );
  for (const { first, count, left, width } of groupColumnsByCondition(scene)) {
    context.drawImage(raster.valueBitmap, first, 0, count, raster.height, left, top, width, height);
  }
  // Separate the groups of replicates, if they are wide enough.
  context.fillStyle = "#fff";
  for (const { count, left } of groupColumnsByPoint(scene)) {
    if (count > 1 && count * columnWidth > 12) {
      context.fillRect(Math.round(left) - 1, top, 1, height);
    }
  }
}

/** Draw a dot in each imputed cell or, in thin rows, a tick whose alpha is the imputed fraction. */
function drawImputedMarkers(context, { raster, layout }) {
  const { top, bottom, columnLefts, columnWidth, rowHeight } = layout;
  const size = Math.min(4, columnWidth / 3);
  if (rowHeight < 5) {
    const getPixel = (cell) => [0, 0, 0, raster.imputedLevels[cell]];
    raster.imputedBitmap ??= createBitmap(raster.width, raster.height, getPixel);
    const height = bottom - top;
    columnLefts.forEach((left, column) => {
      const x = left + (columnWidth - size) / 2;
      context.drawImage(raster.imputedBitmap, column, 0, 1, raster.height, x, top, size, height);
    });
    return;
  }
  raster.imputedLevels.forEach((level, cell) => {
    if (!level) return;
    const x = columnLefts[cell % raster.width] + columnWidth / 2;
    const y = top + (Math.floor(cell / raster.width) + 0.5) * rowHeight;
    drawDot(context, x, y, Math.min(size, rowHeight / 3, 3));
  });
}

function drawDot(context, x, y, radius) {
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
  Object.assign(context, { fillStyle: "#000", strokeStyle: "#fff", lineWidth: radius / 3 });
  context.fill();
  context.stroke();
}

/** Draw the dendrogram. A subtree less than 4 pixels tall is collapsed to one line. */
function drawTree(context, { tree, layout }) {
  const [start, stop] = state.viewport;
  const { root, getMergeX } = computeTreeScale(tree, layout);
  const pathsByColour = new Map();
  const stack = root === LEAF ? [] : [root];
  while (stack.length) {
    const merge = stack.pop();
    if (tree.stop[merge] <= start || tree.start[merge] >= stop) continue;
    const cluster = getGeneCluster(merge);
    const isWithinCluster = tree.start[merge] >= cluster.start && tree.stop[merge] <= cluster.stop;
    const colour = isWithinCluster ? cluster.colour : data.colours.text;
    if (!pathsByColour.has(colour)) pathsByColour.set(colour, new Path2D());
    const path = pathsByColour.get(colour);
    if ((tree.stop[merge] - tree.start[merge]) * layout.rowHeight < 4) {
      const y = layout.getY(tree.getCentre(merge));
      path.moveTo(getMergeX(merge), y);
      path.lineTo(layout.treeRight, y);
      continue;
    }
    const [upperChild, lowerChild] = [tree.upperChild[merge], tree.lowerChild[merge]];
    const upperY = layout.getY(tree.getCentre(upperChild, merge));
    const lowerY = layout.getY(tree.getCentre(lowerChild, merge + 1));
    path.moveTo(getMergeX(upperChild), upperY);
    path.lineTo(getMergeX(merge), upperY);
    path.lineTo(getMergeX(merge), lowerY);
    path.lineTo(getMergeX(lowerChild), lowerY);
    stack.push(...[upperChild, lowerChild].filter((child) => child !== LEAF));
  }
  context.save();
  context.beginPath();
  context.rect(0, layout.top, layout.treeRight, layout.bottom - layout.top);
  context.clip();
  for (const [colour, path] of pathsByColour) {
    Object.assign(context, { strokeStyle: colour, lineWidth: 1 }).stroke(path);
  }
  context.restore();
}

/** Draw the clusters' colours and numbers, and their sizes if no gene labels use the margin. */
function drawClusterStrip(context, { width, treeRight, right, top, bottom, rowHeight, getY }) {
  const isMarginEmpty =
    rowHeight < FONT_SIZE && !state.searchMatches?.length && state.selectedGene === null;
  const left = treeRight + 3;
  let minLabelY = top;
  for (const cluster of getClusters().toSorted((a, b) => a.start - b.start)) {
    const blockTop = Math.max(getY(cluster.start), top);
    const blockBottom = Math.min(getY(cluster.stop), bottom);
    const blockHeight = blockBottom - blockTop;
    if (blockHeight <= 0) continue;
    context.fillStyle = cluster.colour;
    context.fillRect(left, blockTop, STRIP_WIDTH, blockHeight);
    context.fillStyle = "#fff";
    if (blockTop > top && blockHeight > 2) {
      context.fillRect(left, Math.round(blockTop), right - treeRight, 1);
    }
    const y = (blockTop + blockBottom) / 2 + 1;
    const fitsNumber = blockHeight >= FONT_SIZE + 1;
    const style = { align: "center", colour: "#fff", weight: 650 };
    if (fitsNumber) drawText(context, cluster.number, left + STRIP_WIDTH / 2, y, style);
    const label = fitsNumber ? formatCount(cluster.size, "gene") : `Cluster ${cluster.number}`;
    if (isMarginEmpty && y >= minLabelY && measureTextWidth(label, FONT_SIZE) < width - right - 8) {
      drawText(context, label, right + 8, y, { colour: data.colours.muted });
      minLabelY = y + FONT_SIZE;
    }
  }
}

/** Label all genes if the rows are tall enough, otherwise only search matches and the selection. */
function drawGeneLabels(context, { width, right, top, bottom, rowHeight, getY }) {
  const [start, stop] = state.viewport;
  const highlightedGenes = new Set([...(state.searchMatches ?? []), state.selectedGene]);
  const colour = data.colours.highlight;
  let minLabelY = top;
  for (let gene = start; gene < stop; gene++) {
    const isHighlighted = highlightedGenes.has(gene);
    if (!isHighlighted && rowHeight < FONT_SIZE) continue;
    const rowY = getY(gene + 0.5);
    const labelY = Math.max(rowY, minLabelY);
    const fitsLabel = labelY - rowY < MAX_LABEL_OFFSET && labelY < bottom + 2 * FONT_SIZE;
    if (isHighlighted) {
      const leaderLine = `M${right + 1} ${rowY}h4${fitsLabel ? `L${right + 10} ${labelY}` : ""}`;
      Object.assign(context, { strokeStyle: colour, lineWidth: 1 }).stroke(new Path2D(leaderLine));
    }
    if (!fitsLabel) continue;
    const label = truncateText(getGeneName(gene), width - right - 13, FONT_SIZE);
    drawText(context, label, right + 12, labelY + 0.5, isHighlighted ? { colour } : {});
    minLabelY = labelY + FONT_SIZE;
  }
}

function drawColumnLabels(context, scene) {
  const { top, bottom, left, right } = scene.layout;
  const { design, hasMultipleConditions } = state.view;
  const timeStyle = { align: "center", colour: data.colours.muted };
  const pointGroups = groupColumnsByPoint(scene);
  for (const block of groupColumnsByCondition(scene)) {
    const blockCentre = block.left + block.width / 2;
    if (hasMultipleConditions) {
      const { name, colour } = design.conditions[block.point.condition];
      context.fillStyle = colour;
      context.fillRect(block.left, top - 7, block.width, 4);
      const label = truncateText(name, block.width, FONT_SIZE);
      drawText(context, label, blockCentre, top - 17, { align: "center" });
    }
    const groups = pointGroups.filter(({ point }) => point.condition === block.point.condition);
    const labels = groups.map(({ point }) =>
      truncateText(design.timeLabels[point.time], block.width, FONT_SIZE),
    );
    const widths = labels.map((label) => measureTextWidth(label, FONT_SIZE));
    // A label must not extend into the block of the adjacent condition.
    const centres = groups.map((group, index) => {
      const maxOffset = (block.width - widths[index]) / 2;
      return clamp(group.left + group.width / 2, blockCentre - maxOffset, blockCentre + maxOffset);
    });
    for (const index of selectVisibleLabels(centres, widths)) {
      drawText(context, labels[index], centres[index], bottom + 11, timeStyle);
    }
  }
  drawText(context, design.timeTitle, (left + right) / 2, bottom + 27, timeStyle);
}

function drawLegend(context, { layout, limits: [low, high], valueTitle, showImputed }, getColour) {
  const style = { colour: data.colours.muted };
  const { isNarrow, width } = layout;
  const y = layout.bottom + (isNarrow ? 43 : 50);
  let x = isNarrow ? 2 : layout.left;
  const appendText = (text, marginRight) => {
    drawText(context, text, x, y, style);
    x += measureTextWidth(text, FONT_SIZE) + marginRight;
  };
  appendText(`≤ ${formatNumber(low)}`, 5);
  const colourBar = createBitmap(100, 1, (index) => getColour(low + ((high - low) * index) / 99));
  context.drawImage(colourBar, x, y - 5, 100, 9);
  x += 105;
  appendText(`≥ ${formatNumber(high)}`, 12);
  if (isNarrow) drawText(context, truncateText(valueTitle, width - 4, FONT_SIZE), 2, y + 15, style);
  else appendText(truncateText(valueTitle, width - x - 170, FONT_SIZE), 24);
  if (showImputed) {
    drawDot(context, x + 3, y, 3);
    x += 11;
    appendText("Imputed", 16);
  }
  if (state.view.hasMissingValues) {
    context.fillStyle = data.colours.missing;
    context.fillRect(x, y - 5, 9, 9);
    x += 14;
    appendText("Missing", 0);
  }
}
