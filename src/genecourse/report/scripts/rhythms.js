// The "Rhythms" section: each condition's rhythmic genes, by the time of their peak.

import { createBarChart } from "./bar-chart.js";
import { data, sampleView } from "./data.js";
import { createHtml, createLinkButton, getElement, setChildren } from "./dom.js";
import { formatCount, formatNumber } from "./format.js";
import {
  createNumberColumn,
  createPValueColumn,
  filterGenes,
  formatDecimal,
  formatPhase,
  getRhythmDifferenceSignificance,
  hasRhythmDifference,
  rhythms,
} from "./model.js";
import { navigateToSection } from "./state.js";

export function initRhythms() {
  const maxCount = Math.max(1, ...rhythms.flatMap(({ counts }) => counts));
  setChildren(
    getElement("rhythm-cards"),
    rhythms.map((rhythm) => createPhaseCard(rhythm, maxCount)),
  );
  const { differenceCount } = data.rhythms;
  const listDifferences = () =>
    listRhythmicGenes("Rhythm differs", hasRhythmDifference, getRhythmDifferenceSignificance);
  setChildren(
    getElement("rhythm-differences"),
    differenceCount === 0 && "No gene’s rhythm differs significantly between the conditions.",
    differenceCount > 0 && [
      `The amplitude or the phase of ${formatCount(differenceCount, "gene")} differs between the `,
      "conditions, in a test of that difference. ",
      createLinkButton("List them", listDifferences),
    ],
  );
}

/** List the genes that satisfy `predicate`, most significant first, with their peaks. */
function listRhythmicGenes(title, predicate, getSignificance) {
  const genes = filterGenes(predicate).sort((a, b) => getSignificance(b) - getSignificance(a));
  const columns = rhythms.flatMap(({ name, getPhase, getAmplitude }) => {
    const suffix = rhythms.length > 1 ? `, ${name}` : "";
    return [
      createNumberColumn(`Peak${suffix}`, getPhase, (gene) => formatDecimal(getPhase(gene), 1)),
      createNumberColumn(`Amplitude${suffix}`, getAmplitude, (gene) =>
        formatDecimal(getAmplitude(gene)),
      ),
    ];
  });
  columns.push(createPValueColumn("Adj. p, rhythm", getSignificance));
  navigateToSection("genes", { geneFilter: { title, genes, columns } });
}

function createPhaseCard({ name, counts, getBin, getSignificance }, maxCount) {
  const { period, timeUnit } = data.rhythms;
  const binWidth = period / counts.length;
  const { colour } = sampleView.design.conditions.find((condition) => condition.name === name);
  const suffix = rhythms.length > 1 ? ` in ${name}` : "";
  const columns = counts.map((count, index) => {
    const [start, stop] = [index * binWidth, (index + 1) * binWidth];
    const title = `Peak from ${formatNumber(start)} to ${formatPhase(stop)}${suffix}`;
    return {
      bars: [[count, colour]],
      lines: [title, formatCount(count, "gene")],
      onSelect: () =>
        listRhythmicGenes(title, (gene) => getBin(gene) === index + 1, getSignificance),
    };
  });
  const ticks = [0, 1, 2, 3, 4].map((quarter) => [
    (quarter * counts.length) / 4,
    formatNumber((quarter * period) / 4),
  ]);
  const total = counts.reduce((sum, count) => sum + count);
  const listAll = () => listRhythmicGenes(`Rhythmic${suffix}`, getBin, getSignificance);
  return createHtml(
    "article",
    { class: "card" },
    createHtml("h3", {}, `${formatCount(total, "rhythmic gene")}${suffix}`),
    createBarChart(
      columns,
      { ticks, title: timeUnit ? `Time of the peak (${timeUnit})` : "Time of the peak" },
      { range: [0, maxCount], title: "Genes" },
    ),
    total > 0 && createHtml("div", { class: "actions" }, createLinkButton("List genes", listAll)),
  );
}
