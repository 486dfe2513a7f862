// The numbers behind a gene's card: why it was not clustered, its fold changes and its rhythms.

import { data, getGeneStatus, sampleView } from "./data.js";
import { createHtml } from "./dom.js";
import { formatNumber, formatPercent, formatPValue } from "./format.js";
import {
  contrastSeries,
  formatDecimal,
  formatPhase,
  formatSignificance,
  getRhythmDifferenceSignificance,
  rhythms,
} from "./model.js";

const getStatistic = (name, gene) =>
  data.genes.statistics.find((column) => column.name === name)?.values[gene] ?? null;

/** Return why `gene` was not clustered, with the thresholds that it missed; "" if it was. */
export function formatExclusionReason(gene) {
  const { name, description } = getGeneStatus(gene);
  if (name === "clustered") return "";
  const reason = description[0].toUpperCase() + description.slice(1);
  const details = listMissedThresholds(gene, name).filter(Boolean).join("; ");
  return details ? `${reason}: ${details}.` : `${reason}.`;
}

function listMissedThresholds(gene, status) {
  const { fdr, minChange, minCount, maxMissing } = data.thresholds;
  if (status === "low_expression") {
    const count = data.peakCounts && formatNumber(data["peakCounts.values"][gene], 2);
    return [count && `its highest mean count is about ${count}, and --min-count is ${minCount}`];
  }
  if (status === "too_many_gaps") {
    const missingCount = getStatistic("n_missing", gene);
    return [
      missingCount && `${missingCount} of ${sampleView.design.samples.length} are missing`,
      `--max-missing allows ${formatPercent(maxMissing)} of the time points to have no value`,
    ];
  }
  if (status === "not_selected" || status === "discordant") return [];
  const [adjustedP, change] = ["adjusted_p", "change"].map((name) => getStatistic(name, gene));
  return [
    adjustedP > fdr && `adjusted p ${formatPValue(adjustedP)} is above ${fdr}`,
    change !== null &&
      change < minChange &&
      `the change of ${formatDecimal(change)} is below ${formatNumber(minChange)}`,
  ];
}

/** Return the gene's largest fold change among the first series, as text; "" if it has none. */
export function formatLargestFoldChange(gene) {
  const getSize = (contrast) => Math.abs(contrast.getFoldChange(gene));
  const [largest] = contrastSeries
    .flat()
    .filter((contrast) => contrast.versus === contrastSeries[0][0].versus && getSize(contrast) >= 0)
    .sort((a, b) => getSize(b) - getSize(a));
  if (!largest) return "";
  return `Largest log2 fold change: ${largest.formatFoldChange(gene)} (${largest.title})`;
}

/** Create a table with a text column, then numeric ones. Each row is {cells, isSignificant}. */
function createEvidenceTable(caption, titles, rows) {
  const createCells = (tag, cells) =>
    cells.map((text, index) => createHtml(tag, { class: index ? "number" : null }, text));
  const createRow = ({ cells, isSignificant }) =>
    createHtml("tr", { class: isSignificant ? "significant" : null }, createCells("td", cells));
  return (
    rows.length > 0 &&
    createHtml(
      "table",
      { class: "compact evidence" },
      createHtml("caption", {}, caption),
      createHtml("thead", {}, createHtml("tr", {}, createCells("th", titles))),
      createHtml("tbody", {}, rows.map(createRow)),
    )
  );
}

/** Create a table of the gene's rhythms, and one for each series of its fold changes. */
export function createEvidenceTables(gene) {
  const foldChangeTables = contrastSeries.map((series) =>
    createEvidenceTable(
      series[0].seriesTitle,
      ["Time", "log2 fold change", "Adjusted p"],
      series
        .filter((contrast) => Number.isFinite(contrast.getFoldChange(gene)))
        .map((contrast) => ({
          cells: [
            contrast.timeLabelWithUnit,
            contrast.formatFoldChange(gene),
            formatSignificance(contrast.getSignificance(gene)),
          ],
          isSignificant: contrast.getDirection(gene),
        })),
    ),
  );
  const rhythmRows = rhythms
    .filter((rhythm) => Number.isFinite(rhythm.getPhase(gene)))
    .map((rhythm) => ({
      cells: [
        rhythms.length > 1 ? rhythm.name : "",
        formatPhase(rhythm.getPhase(gene)),
        formatDecimal(rhythm.getAmplitude(gene)),
        formatSignificance(rhythm.getSignificance(gene)),
      ],
      isSignificant: rhythm.getBin(gene),
    }));
  if (rhythmRows.length && getRhythmDifferenceSignificance) {
    const adjustedP = formatSignificance(getRhythmDifferenceSignificance(gene));
    rhythmRows.push({ cells: ["Difference", "", "", adjustedP] });
  }
  const rhythmTitles = ["", "Peak", "Amplitude", "Adjusted p"];
  return [createEvidenceTable("Rhythm", rhythmTitles, rhythmRows), ...foldChangeTables];
}
