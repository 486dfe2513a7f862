// The "Responders" section: genes up and down at each time, and a volcano plot of each contrast.

import { createBarChart } from "./bar-chart.js";
import {
  attachTooltip,
  buildCirclesPath,
  computeExtent,
  createChartWithAxes,
  createLabel,
  findNearest,
  getPointerPosition,
  LABEL_FONT_SIZE,
} from "./chart.js";
import { data, getGeneName, sampleView } from "./data.js";
import {
  createHtml,
  createLinkButton,
  createSvg,
  deferUntilNeeded,
  getElement,
  setChildren,
} from "./dom.js";
import { formatCount, formatInteger, measureTextWidth, truncateText } from "./format.js";
import { createAssignmentLabel } from "./gene-card.js";
import {
  contrastSeries,
  createNumberColumn,
  createPValueColumn,
  filterGenes,
  formatSignificance,
} from "./model.js";
import { navigateToSection, state, updateState, watchState } from "./state.js";

const DIRECTION_COLOURS = { 1: "#b2182b", 0: "#b4bdc7", "-1": "#2166ac" };
const MAX_TOP_RESPONDERS = 10;
const MAX_VOLCANO_MARKERS = 200;
const MAX_POINTER_DISTANCE = 14;

const countResponders = ({ upCount, downCount }) => upCount + downCount;

export function initResponders() {
  const contrasts = contrastSeries.flat();
  const menu = getElement("contrast");
  setChildren(
    menu,
    contrasts.map(({ title }) => createHtml("option", {}, title)),
  );
  menu.oninput = () => updateState({ contrast: contrasts[menu.selectedIndex] });
  const maxCount = Math.max(1, ...contrasts.flatMap((item) => [item.upCount, item.downCount]));
  setChildren(
    getElement("responder-cards"),
    contrastSeries.map((series) => createResponderCard(series, maxCount)),
  );
  // The plot visits every gene, so it is not drawn until it is about to be seen.
  deferUntilNeeded("responders", () => {
    if (state.contrast) return;
    updateState({ contrast: findNearest(contrastSeries[0], (item) => -countResponders(item)) });
  });

  const columns = [...getElement("responder-cards").querySelectorAll(".bar-column")];
  let plot = null;
  watchState(["contrast"], () => {
    if (!state.contrast) return;
    menu.selectedIndex = contrasts.indexOf(state.contrast);
    for (const [index, column] of columns.entries()) {
      column.setAttribute("aria-pressed", index === menu.selectedIndex);
    }
    plot = createVolcanoPlot(state.contrast);
    setChildren(getElement("volcano"), plot.element);
  });
  watchState(["contrast", "searchMatches", "selectedGene"], () => plot?.markGenes());
  watchState(
    ["contrast", "k"],
    () =>
      plot &&
      setChildren(
        getElement("top-responders"),
        createResponderList(state.contrast, plot.responders),
      ),
  );
}

function createResponderCard(series, maxCount) {
  const columns = series.map((contrast) => ({
    bars: [
      [contrast.upCount, DIRECTION_COLOURS[1]],
      [-contrast.downCount, DIRECTION_COLOURS[-1]],
    ],
    lines: [
      contrast.title,
      `${formatInteger(contrast.upCount)} up, ${formatInteger(contrast.downCount)} down`,
    ],
    onSelect: () => {
      updateState({ contrast });
      getElement("volcano").scrollIntoView({ block: "nearest" });
    },
  }));
  const ticks = series.map(({ timeLabel }, index) => [index + 0.5, timeLabel]);
  return createHtml(
    "article",
    { class: "card" },
    createHtml("h3", {}, series[0].seriesTitle),
    createBarChart(
      columns,
      { ticks, title: sampleView.design.timeTitle },
      { range: [-maxCount, maxCount], title: "Genes down and up" },
    ),
  );
}

/** Return the plot's `element`, its `responders` by significance, and `markGenes()`. */
function createVolcanoPlot({ getFoldChange, getSignificance, getDirection, formatFoldChange }) {
  const isPlotted = (gene) => Number.isFinite(getFoldChange(gene) + getSignificance(gene));
  const genes = filterGenes(isPlotted);
  const responders = genes
    .filter(getDirection)
    .sort(
      (a, b) =>
        getSignificance(b) - getSignificance(a) ||
        Math.abs(getFoldChange(b)) - Math.abs(getFoldChange(a)),
    );
  const limit = Math.max(1, ...computeExtent(genes.map(getFoldChange)).map(Math.abs));
  const width = Math.max(getElement("volcano").clientWidth / 1.15, 280);
  const { element, scaleX, scaleY, top, bottom } = createChartWithAxes(
    width,
    Math.min(width, 340),
    { range: [-limit, limit], title: "log2 fold change" },
    {
      range: [0, Math.max(2, computeExtent(genes.map(getSignificance))[1])],
      title: "−log10 adjusted p",
    },
  );
  const getPosition = (gene) => [scaleX(getFoldChange(gene)), scaleY(getSignificance(gene))];
  // One dot per occupied pixel bounds the size of the paths, whatever the number of genes.
  const pixels = { 0: new Set(), 1: new Set(), "-1": new Set() };
  for (const gene of genes) {
    const [x, y] = getPosition(gene);
    pixels[getDirection(gene)].add((Math.round(x) << 12) | Math.round(y));
  }
  const { fdr, minChange } = data.thresholds;
  const thresholdPath = [
    `M${scaleX(-limit)} ${scaleY(-Math.log10(fdr))}H${scaleX(limit)}`,
    ...[-minChange, minChange].map((change) => `M${scaleX(change)} ${top}V${bottom}`),
  ];
  const markers = createSvg("g", { class: "gene-markers" });
  element.append(
    ...Object.entries(pixels).map(([direction, keys]) =>
      createSvg("path", {
        class: "dots",
        stroke: DIRECTION_COLOURS[direction],
        d: Array.from(keys, (key) => `M${key >> 12} ${key & 4095}h0`).join(""),
      }),
    ),
    createSvg("path", { class: "threshold", d: thresholdPath.join("") }),
    markers,
  );

  function findGene(pointer) {
    let [nearestGene, minDistance] = [null, MAX_POINTER_DISTANCE];
    for (const gene of genes) {
      const [x, y] = getPosition(gene);
      const distance = Math.hypot(x - pointer.x, y - pointer.y);
      if (distance < minDistance) [nearestGene, minDistance] = [gene, distance];
    }
    return nearestGene;
  }
  attachTooltip(element, (pointer) => {
    const gene = findGene(pointer);
    if (gene === null) return null;
    return [
      getGeneName(gene),
      `log2 fold change ${formatFoldChange(gene)}`,
      `Adjusted p ${formatSignificance(getSignificance(gene))}`,
    ];
  });
  element.onclick = (event) =>
    updateState({ selectedGene: findGene(getPointerPosition(element, event)) });

  /** Circle the selected gene and the search matches or, without a search, the top responders. */
  function markGenes() {
    const marked = [
      state.selectedGene ?? [],
      state.searchMatches ?? responders.slice(0, MAX_TOP_RESPONDERS),
    ]
      .flat()
      .filter(isPlotted)
      .slice(0, MAX_VOLCANO_MARKERS);
    setChildren(
      markers,
      createSvg("path", { d: buildCirclesPath(marked.map(getPosition), 3.5) }),
      createPointLabels(marked, getPosition, [-limit, 0, limit].map(scaleX)),
    );
  }
  return { element, responders, markGenes };
}

/** Label each of `genes` on its outer side if that fits, unless it overlaps an earlier label. */
function createPointLabels(genes, getPosition, [minX, centreX, maxX]) {
  const boxes = [];
  return genes.map((gene) => {
    const [x, y] = getPosition(gene);
    const text = truncateText(getGeneName(gene), 0.45 * (maxX - minX), LABEL_FONT_SIZE);
    const width = measureTextWidth(text, LABEL_FONT_SIZE);
    const isLeft = x < centreX ? x - 6 - width >= minX : x + 6 + width > maxX;
    const left = isLeft ? x - 6 - width : x + 6;
    const overlaps = (box) =>
      Math.abs(box.y - y) < LABEL_FONT_SIZE + 2 &&
      left < box.right + 8 &&
      box.left < left + width + 8;
    if (boxes.some(overlaps)) return null;
    boxes.push({ left, right: left + width, y });
    return createLabel(left, y, text, "start");
  });
}

function createResponderList(contrast, responders) {
  const { title, getDirection, getFoldChange, formatFoldChange, getSignificance } = contrast;
  const columns = [
    createNumberColumn("log2 FC", getFoldChange, formatFoldChange),
    createPValueColumn("Adj. p of FC", getSignificance),
  ];
  const createListButton = (direction, word, count) =>
    count > 0 &&
    createLinkButton(`List ${formatCount(count, "gene")} ${word}`, () => {
      const genes = responders.filter((gene) => getDirection(gene) === direction);
      navigateToSection("genes", { geneFilter: { title: `${title}: ${word}`, genes, columns } });
    });
  const createRow = (gene) =>
    createHtml(
      "tr",
      {},
      createHtml(
        "td",
        { class: "text" },
        createLinkButton(getGeneName(gene), () => updateState({ selectedGene: gene })),
      ),
      columns.map(({ renderCell }) => createHtml("td", { class: "number" }, renderCell(gene))),
      createHtml("td", { class: "optional" }, createAssignmentLabel(gene)),
    );
  if (!responders.length) {
    return createHtml("p", { class: "empty-state muted" }, "No gene passes both thresholds.");
  }
  const headerCells = [
    createHtml("th", {}, "Most significant"),
    ["log2 FC", "Adj. p"].map((text) => createHtml("th", { class: "number" }, text)),
    createHtml("th", { class: "optional" }, "Cluster"),
  ];
  return [
    createHtml(
      "div",
      { class: "scrollable" },
      createHtml(
        "table",
        { class: "compact" },
        createHtml("thead", {}, createHtml("tr", {}, headerCells)),
        createHtml("tbody", {}, responders.slice(0, MAX_TOP_RESPONDERS).map(createRow)),
      ),
    ),
    createHtml(
      "div",
      { class: "actions" },
      createListButton(1, "up", contrast.upCount),
      createListButton(-1, "down", contrast.downCount),
    ),
  ];
}
