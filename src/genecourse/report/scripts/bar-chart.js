// A bar chart whose columns are buttons, for the counts of responders and of rhythmic genes.

import { computeTicks, createChartWithAxes } from "./chart.js";
import { createSvg, hideTooltip, showTooltip } from "./dom.js";
import { formatInteger } from "./format.js";

/**
 * Create the chart. Each of `columns` has `bars` of [count, colour], where a negative count points
 * down, tooltip `lines`, and `onSelect`. Column i spans [i, i + 1] on the axis of `xAxis.ticks`.
 */
export function createBarChart(columns, xAxis, yAxis) {
  const range = yAxis.range.map((limit) => 1.05 * limit);
  const ticks = computeTicks(range, 5, 1).map(([count]) => [count, formatInteger(Math.abs(count))]);
  const { element, scaleX, scaleY, top, bottom } = createChartWithAxes(
    360,
    200,
    { ...xAxis, range: [0, columns.length] },
    { ...yAxis, range, ticks },
  );
  element.setAttribute("role", "group");
  const width = scaleX(1) - scaleX(0);
  const barWidth = Math.min(0.8 * width, 44);
  const createBar = (index, [count, fill]) =>
    createSvg("rect", {
      x: scaleX(index + 0.5) - barWidth / 2,
      y: scaleY(Math.max(count, 0)),
      width: barWidth,
      height: Math.abs(scaleY(count) - scaleY(0)),
      fill,
    });
  const createColumn = ({ bars, lines, onSelect }, index) =>
    createSvg(
      "g",
      {
        class: "bar-column",
        role: "button",
        tabindex: 0,
        "aria-label": lines.join(": "),
        onclick: onSelect,
        onkeydown: (event) => {
          if (event.key !== "Enter" && event.key !== " ") return;
          event.preventDefault();
          onSelect();
        },
        onpointermove: (event) => showTooltip(event, lines),
        onpointerleave: hideTooltip,
      },
      createSvg("rect", { class: "target", x: scaleX(index), y: top, width, height: bottom - top }),
      bars.map((bar) => createBar(index, bar)),
    );
  element.append(...columns.map(createColumn));
  return element;
}
