// The "Choice of k" section: each validation score against k. Clicking a curve moves the slider.

import {
  attachTooltip,
  buildCirclesPath,
  buildLinePath,
  computeExtent,
  computeTicks,
  createChartWithAxes,
  createLegendEntry,
  findNearest,
  getPointerPosition,
} from "./chart.js";
import { data } from "./data.js";
import { createHtml, createSvg, getElement, setChildren } from "./dom.js";
import { formatNumber } from "./format.js";
import { selectK, sliderKValues } from "./slider.js";
import { state, watchState } from "./state.js";

// Each `key` is a key of `Result.choice`.
const CRITERIA = [
  { key: "lowest", label: "Lowest", buildPath: (x, y) => buildCirclesPath([[x, y]], 4.5) },
  {
    key: "largest_decrease",
    label: "Largest decrease",
    buildPath: (x, y) => `M${x - 5} ${y - 4}h10l-5 9z`,
  },
];

export function initKSelection() {
  setChildren(getElement("score-cards"), data.scores.map(createScoreCard));
  const { suggested, runners_up: alternatives = [] } = data.choice;
  const candidates = [[suggested, "Suggested"], ...alternatives.map((k) => [k, "Alternative"])];
  for (const [k, label] of candidates) {
    if (!sliderKValues.includes(k)) continue;
    const button = createHtml("button", { onclick: () => selectK(k) }, `${label}: ${k}`);
    getElement("k-candidates").append(button);
    watchState(["k"], () => (button.ariaPressed = state.k === k));
  }
}

function createScoreCard({ name, title, description, kValues, values, logTicks }) {
  const isLogScale = logTicks.length > 0;
  const yValues = values.map((value) =>
    value === null ? NaN : isLogScale ? Math.log10(value) : value,
  );
  const yAxis = {
    range: computeExtent(yValues),
    title: isLogScale ? `${title} (log scale)` : title,
  };
  if (isLogScale) yAxis.ticks = logTicks.map((tick) => [Math.log10(tick), formatNumber(tick)]);
  const range = [kValues[0], kValues.at(-1)];
  const ticks = kValues.length > 1 ? computeTicks(range, 8, 1) : [[kValues[0], String(kValues[0])]];
  const xAxis = { range, ticks, title: "Number of clusters, k" };
  const { element, scaleX, scaleY, top, bottom } = createChartWithAxes(360, 200, xAxis, yAxis);

  const points = kValues.map((k, index) => [scaleX(k), scaleY(yValues[index])]);
  const indicator = createSvg("path", { class: "indicator" });
  element.append(
    indicator,
    createSvg("path", { class: "line", d: buildLinePath(points) }),
    createSvg("path", { class: "markers", d: buildCirclesPath(points, 2) }),
  );
  const legend = [
    createLegendEntry(createSvg("path", { class: "indicator", d: "M1 6H21" }), "Selected k"),
  ];
  for (const { key, label, buildPath } of CRITERIA) {
    const k = data.choice[key]?.[name];
    const point = points[kValues.indexOf(k)];
    if (!Number.isFinite(point?.[1])) continue;
    const createMarker = (x, y) =>
      createSvg("path", { class: "criterion-marker", d: buildPath(x, y) });
    element.append(createMarker(...point));
    legend.push(createLegendEntry(createMarker(11, 6), `${label}: ${k}`));
  }

  const findNearestK = (pointer, candidates) =>
    findNearest(candidates, (k) => Math.abs(scaleX(k) - pointer.x));
  attachTooltip(element, (pointer) => {
    const k = findNearestK(pointer, kValues);
    return [`k = ${k}`, `${title}: ${formatNumber(values[kValues.indexOf(k)]) || "undefined"}`];
  });
  element.classList.add("clickable");
  element.style.color = "var(--accent)";
  element.onclick = (event) =>
    selectK(findNearestK(getPointerPosition(element, event), sliderKValues));
  watchState(["k"], () => {
    const path = kValues.includes(state.k) ? `M${scaleX(state.k)} ${top}V${bottom}` : "";
    indicator.setAttribute("d", path);
  });
  return createHtml(
    "article",
    { class: "card", "data-score": name },
    createHtml("h3", {}, title),
    element,
    createHtml("div", { class: "legend" }, legend),
    createHtml("p", { class: "muted" }, description),
  );
}
