// SVG chart primitives: scales, axes, paths, tooltips and legend entries.

import { createHtml, createSvg, hideTooltip, showTooltip } from "./dom.js";
import { formatNumber, measureTextWidth, selectVisibleLabels, truncateText } from "./format.js";

export const LABEL_FONT_SIZE = 10.5;

/** Return a function that maps the domain [low, high] linearly to the range [from, to]. */
export function createLinearScale([low, high], [from, to]) {
  return (value) => from + ((value - low) / (high - low || 1)) * (to - from);
}

/** Return the range of the finite `values`, with a margin, and at least `minSpan` wide. */
export function computeExtent(values, minSpan = 0) {
  let low = Infinity;
  let high = -Infinity;
  for (const value of values) {
    if (!Number.isFinite(value)) continue;
    low = Math.min(low, value);
    high = Math.max(high, value);
  }
  if (low > high) return [-1, 1];
  const margin =
    Math.max(0.06 * (high - low), (minSpan - (high - low)) / 2) || Math.abs(low) / 10 || 1;
  return [low - margin, high + margin];
}

/** Return about `count` round ticks within [low, high], as [value, label] pairs. */
export function computeTicks([low, high], count = 5, minStep = 0) {
  const targetStep = (high - low) / count;
  const magnitude = 10 ** Math.floor(Math.log10(targetStep));
  const mantissa = [1, 2, 5, 10].find((candidate) => candidate * magnitude >= targetStep * 0.9);
  const step = Math.max(mantissa * magnitude, minStep);
  const firstMultiple = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - firstMultiple + 1 }, (_, index) => {
    const value = (firstMultiple + index) * step;
    return [value, formatNumber(value, 8)];
  });
}

export const createLabel = (x, y, text, anchor = "middle") =>
  createSvg("text", { x, y, dy: "0.35em", "text-anchor": anchor }, text);

export const createVerticalLabel = (x, y, text, anchor = "middle") =>
  createSvg(
    "g",
    { transform: `translate(${x} ${y}) rotate(-90)` },
    createLabel(0, 0, text, anchor),
  );

export const createChart = (width, height, description, className = "") =>
  createSvg("svg", {
    class: `chart ${className}`,
    viewBox: `0 0 ${width} ${height}`,
    role: "img",
    "aria-label": description,
  });

/**
 * Create an empty chart with both axes. `xAxis` and `yAxis` each have a `range`, a `title` and
 * optional `ticks`. Return the element, its two scales, and the top and bottom of the plot area.
 */
export function createChartWithAxes(width, height, xAxis, yAxis) {
  const yTicks = yAxis.ticks ?? computeTicks(yAxis.range, height / 36);
  const xTicks = xAxis.ticks ?? computeTicks(xAxis.range, width / 55);
  const measureTick = ([, text]) => measureTextWidth(text, LABEL_FONT_SIZE);
  const xLabelWidths = xTicks.map(measureTick);
  const left = 22 + Math.max(12, ...yTicks.map(measureTick));
  const [top, right, bottom] = [6, width - 2, height - 32];
  const rightInset = Math.max(7, (xLabelWidths.at(-1) ?? 0) / 2);
  const scaleX = createLinearScale(xAxis.range, [left + 7, right - rightInset]);
  const scaleY = createLinearScale(yAxis.range, [bottom, top]);
  const tickPositions = xTicks.map(([value]) => scaleX(value));
  const tickPath = tickPositions.map((x) => `M${x} ${bottom}v3`).join("");

  const element = createChart(width, height, `${yAxis.title} against ${xAxis.title}`);
  element.append(
    ...yTicks.flatMap(([value, text]) => [
      createSvg("path", {
        class: value === 0 ? "axis" : "grid",
        d: `M${left} ${scaleY(value)}H${right}`,
      }),
      createLabel(left - 5, scaleY(value), text, "end"),
    ]),
    createSvg("path", { class: "axis", d: `M${left} ${bottom}H${right}${tickPath}` }),
    ...selectVisibleLabels(tickPositions, xLabelWidths).map((index) =>
      createLabel(tickPositions[index], bottom + 11, xTicks[index][1]),
    ),
    createLabel((left + right) / 2, height - 6, xAxis.title),
    createVerticalLabel(5, height / 2 - 4, truncateText(yAxis.title, height - 8, LABEL_FONT_SIZE)),
  );
  return { element, scaleX, scaleY, top, bottom };
}

const filterFinitePoints = (points) => points.filter(([, y]) => Number.isFinite(y));
const formatCoordinates = ([x, y]) => `${x.toFixed(1)} ${y.toFixed(1)}`;

/** Return path data for a line through [x, y] `points`, skipping those whose y is not finite. */
export function buildLinePath(points) {
  const finitePoints = filterFinitePoints(points);
  return finitePoints.length ? `M${finitePoints.map(formatCoordinates).join("L")}` : "";
}

/** Return path data for a circle at each of `points` whose y is finite. */
export function buildCirclesPath(points, radius) {
  const arc = `a${radius} ${radius} 0 1 0`;
  const circle = `m${-radius} 0${arc} ${2 * radius} 0${arc} ${-2 * radius} 0`;
  return filterFinitePoints(points)
    .map((point) => `M${formatCoordinates(point)}${circle}`)
    .join("");
}

/** Return the position of a pointer `event` in the viewBox coordinates of `element`. */
export const getPointerPosition = (element, event) =>
  new DOMPoint(event.clientX, event.clientY).matrixTransform(element.getScreenCTM().inverse());

export function findNearest(items, getDistance) {
  return items.reduce((best, item) => (getDistance(item) < getDistance(best) ? item : best));
}

/** Show a tooltip with the lines from `getLines(pointerPosition)`, or none if it returns null. */
export function attachTooltip(element, getLines) {
  element.onpointerdown = element.onpointermove = (event) => {
    const lines = getLines(getPointerPosition(element, event));
    if (lines) showTooltip(event, lines);
    else hideTooltip();
  };
  element.onpointerleave = (event) => event.pointerType !== "touch" && hideTooltip();
}

/** Create a legend entry. `symbol` is an SVG element in a viewBox of 22 × 12. */
export const createLegendEntry = (symbol, text) =>
  createHtml("span", {}, createSvg("svg", { viewBox: "0 0 22 12" }, symbol), text);
