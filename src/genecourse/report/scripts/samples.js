// The "Samples" section: principal components, correlations and missing values.

import {
  attachTooltip,
  buildCirclesPath,
  computeExtent,
  createChart,
  createChartWithAxes,
  createLabel,
  createLegendEntry,
  createVerticalLabel,
  findNearest,
  LABEL_FONT_SIZE,
} from "./chart.js";
import { createBitmap, createColourScale, createValueColourScale } from "./colours.js";
import { data, hasDerivedProfiles, sampleView } from "./data.js";
import { createHtml, createSvg, getElement } from "./dom.js";
import {
  formatCount,
  formatNumber,
  formatPercent,
  measureTextWidth,
  selectVisibleLabels,
  truncateText,
} from "./format.js";
import { buildHeatmapColumns } from "./heatmap-matrix.js";

const QC_CHART_WIDTH = 360;
const MAX_TIME_LEGEND_ENTRIES = 12;
// One marker per condition: circle, square, triangle, diamond, inverted triangle, cross.
const MARKER_PATH_BUILDERS = [
  (x, y) => buildCirclesPath([[x, y]], 4.5),
  (x, y) => `M${x - 4} ${y - 4}h8v8h-8z`,
  (x, y) => `M${x} ${y - 5}l5 9h-10z`,
  (x, y) => `M${x} ${y - 5.5}l5 5.5l-5 5.5l-5 -5.5z`,
  (x, y) => `M${x} ${y + 5}l5 -9h-10z`,
  (x, y) => `M${x - 2} ${y - 5}h4v3h3v4h-3v3h-4v-3h-3v-4h3z`,
];

const { sampleQc } = data;
const sampleDesign = sampleView.design;
const sampleOrder = buildHeatmapColumns(sampleDesign, "samples").map(({ samples }) => samples[0]);

export function initSamples() {
  getElement("samples-caption").textContent =
    `Computed from ${formatCount(sampleQc.geneCount, "measured gene")}, each centred on its ` +
    `mean, ${describeQcValues()}.`;
  getElement("components").append(...createPcaChart());
  getElement("correlations").append(createCorrelationChart());
  getElement("missing-values").append(createMissingValuesChart());
}

function describeQcValues() {
  if (sampleQc.hasExcludedSamples) return "as normalised, with the samples that were left out";
  return hasDerivedProfiles
    ? "before their profiles were derived"
    : "on the scale that was clustered";
}

function getSampleTooltipLines(index) {
  const sample = sampleDesign.samples[index];
  return [sample.name, sampleView.formatPoint(sample), sample.warning];
}

const createWarningCircle = (position, radius) =>
  createSvg("path", { class: "indicator", fill: "none", d: buildCirclesPath([position], radius) });

const createSampleMarker = (condition, colour, position) =>
  createSvg("path", {
    d: MARKER_PATH_BUILDERS[condition % MARKER_PATH_BUILDERS.length](...position),
    fill: colour,
    stroke: data.colours.text,
    "stroke-width": 0.5,
  });

/** Return the scatter plot of the first two principal components, followed by its legends. */
function createPcaChart() {
  const { components, explainedVariance } = sampleQc;
  const samples = sampleOrder.filter((sample) => components[sample][0] !== null);
  if (!samples.length) return [];
  const [xAxis, yAxis] = [0, 1].map((index) => ({
    range: computeExtent(samples.map((sample) => components[sample][index])),
    title: `PC${index + 1} (${formatPercent(explainedVariance[index] ?? 0)} of the variance)`,
  }));
  const { element, scaleX, scaleY } = createChartWithAxes(QC_CHART_WIDTH, 300, xAxis, yAxis);
  const getPosition = (sample) => [scaleX(components[sample][0]), scaleY(components[sample][1])];
  const getColour = createColourScale(data.colours.sequential);
  const getTimeColour = (time) => `rgb(${getColour(time / (sampleDesign.times.length - 1))})`;
  for (const sample of samples) {
    const { condition, time, warning } = sampleDesign.samples[sample];
    element.append(createSampleMarker(condition, getTimeColour(time), getPosition(sample)));
    if (warning) element.append(createWarningCircle(getPosition(sample), 9));
  }
  attachTooltip(element, (pointer) => {
    const getDistance = (sample) => {
      const [x, y] = getPosition(sample);
      return Math.hypot(x - pointer.x, y - pointer.y);
    };
    const sample = findNearest(samples, getDistance);
    return getDistance(sample) < 20 ? getSampleTooltipLines(sample) : null;
  });

  const legendPosition = [15, 6];
  const stride = Math.ceil(sampleDesign.times.length / MAX_TIME_LEGEND_ENTRIES);
  const timeEntries = sampleDesign.timeLabelsWithUnit
    .map((label, time) =>
      createLegendEntry(createSampleMarker(0, getTimeColour(time), legendPosition), label),
    )
    .filter((_, time) => time % stride === 0);
  const markerEntries = (sampleView.hasMultipleConditions ? sampleDesign.conditions : []).map(
    ({ name }, index) => createLegendEntry(createSampleMarker(index, "#fff", legendPosition), name),
  );
  if (samples.some((sample) => sampleDesign.samples[sample].warning)) {
    const label = sampleQc.hasExcludedSamples ? "Flagged or left out" : "Flagged sample";
    markerEntries.push(createLegendEntry(createWarningCircle(legendPosition, 5), label));
  }
  const createLegend = (entries) => createHtml("div", { class: "legend compact" }, entries);
  return [element, createLegend(timeEntries), createLegend(markerEntries)];
}

function formatTruncatedPoint({ condition, time }) {
  const timeLabel = truncateText(sampleDesign.timeLabelsWithUnit[time], 60, LABEL_FONT_SIZE);
  if (!sampleView.hasMultipleConditions) return timeLabel;
  return `${truncateText(sampleDesign.conditions[condition].name, 60, LABEL_FONT_SIZE)}, ${timeLabel}`;
}

/** Return [offset, label] for each design point that fits, with samples `sampleSpacing` apart. */
function layOutPointLabels(sampleSpacing) {
  const points = buildHeatmapColumns(sampleDesign, "means").map(({ point }) => point);
  const centres = points.map(
    ({ samples }) => (sampleOrder.indexOf(samples[0]) + samples.length / 2) * sampleSpacing,
  );
  const lineHeights = centres.map(() => LABEL_FONT_SIZE + 2);
  return selectVisibleLabels(centres, lineHeights, 0).map((index) => [
    centres[index],
    formatTruncatedPoint(points[index]),
  ]);
}

/** Return the margin that the longest point label needs. */
function measurePointLabelMargin() {
  const allLabels = layOutPointLabels(QC_CHART_WIDTH);
  return Math.max(...allLabels.map(([, label]) => measureTextWidth(label, LABEL_FONT_SIZE))) + 6;
}

function createCorrelationChart() {
  const count = sampleOrder.length;
  const [left, top] = [measurePointLabelMargin(), 4];
  const size = QC_CHART_WIDTH - left;
  const getCorrelation = (row, column) =>
    sampleQc.correlations[sampleOrder[row]][sampleOrder[column]];
  const getColour = createValueColourScale(data.colours.diverging, [-1, 1], data.colours.missing);
  const createImage = (canvas, bounds) =>
    createSvg("image", { href: canvas.toDataURL(), preserveAspectRatio: "none", ...bounds });
  const matrix = createBitmap(count, count, (cell) =>
    getColour(getCorrelation(Math.floor(cell / count), cell % count)),
  );
  const colourBar = createBitmap(100, 1, (index) => getColour(index / 49.5 - 1));
  const element = createChart(QC_CHART_WIDTH, size + 46, "Correlation of each pair of samples");
  element.append(
    createImage(matrix, { x: left, y: top, width: size, height: size }),
    ...layOutPointLabels(size / count).map(([offset, label]) =>
      createLabel(left - 5, offset + top, label, "end"),
    ),
    createLabel(left + size / 2, size + 15, "Samples, in the same order"),
    createLabel(left + 12, size + 35, "−1", "end"),
    createImage(colourBar, { x: left + 17, y: size + 31, width: 100, height: 8 }),
    createLabel(left + 122, size + 35, "1", "start"),
    createLabel(left + 140, size + 35, "Pearson’s r", "start"),
  );
  attachTooltip(element, ({ x, y }) => {
    const [row, column] = [y - top, x - left].map((offset) => Math.floor((offset / size) * count));
    if (!(row in sampleOrder && column in sampleOrder)) return null;
    const names = [row, column].map((index) => sampleDesign.samples[sampleOrder[index]].name);
    return [`r = ${formatNumber(getCorrelation(row, column)) || "undefined"}`, ...names];
  });
  return element;
}

function createMissingValuesChart() {
  const { missingFractions } = sampleQc;
  const maxFraction = Math.max(...missingFractions);
  if (!maxFraction) return createHtml("p", { class: "empty-state muted" }, "No missing values.");
  const labelMargin = measurePointLabelMargin();
  const xAxis = { range: [0, sampleOrder.length], ticks: [], title: "" };
  const yAxis = { range: [0, 105 * maxFraction], title: "Missing values (%)" };
  const { element, scaleX, scaleY, bottom } = createChartWithAxes(
    QC_CHART_WIDTH,
    326 - labelMargin,
    xAxis,
    yAxis,
  );
  element.setAttribute("viewBox", `0 0 ${QC_CHART_WIDTH} ${bottom + labelMargin}`);
  const sampleSpacing = scaleX(1) - scaleX(0);
  sampleOrder.forEach((sample, index) => {
    const top = scaleY(100 * missingFractions[sample]);
    element.append(
      createSvg("rect", {
        x: scaleX(index + 0.1),
        y: top,
        width: 0.8 * sampleSpacing,
        height: bottom - top,
        fill: sampleDesign.conditions[sampleDesign.samples[sample].condition].colour,
      }),
    );
  });
  element.append(
    ...layOutPointLabels(sampleSpacing).map(([offset, label]) =>
      createVerticalLabel(scaleX(0) + offset, bottom + 5, label, "end"),
    ),
  );
  attachTooltip(element, ({ x }) => {
    const sample = sampleOrder[Math.floor((x - scaleX(0)) / sampleSpacing)];
    if (sample === undefined) return null;
    const fraction = missingFractions[sample];
    const summary = fraction === null ? "Excluded" : `${formatPercent(fraction)} missing`;
    return [...getSampleTooltipLines(sample), summary];
  });
  return element;
}
