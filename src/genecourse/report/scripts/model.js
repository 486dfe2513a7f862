// Accessors for the contrasts, rhythms and normalised values that model_payload.py encoded.

import { createRange, data, geneCount, sampleView } from "./data.js";
import { formatNumber, formatPValue } from "./format.js";

const BOUND_PREFIXES = ["", "≥ ", "≤ "];

/** Return a function from a gene to its code in `row` of the array `name`, or 0 if it is absent. */
const createCodeReader = (name, row) => (gene) => data[name]?.[row * geneCount + gene] ?? 0;

function createValueReader(name, row, scale = data.codes.valueScale) {
  const [codes, offset, { missing }] = [data[name], row * geneCount, data.codes];
  return (gene) => (codes[offset + gene] === missing ? NaN : codes[offset + gene] / scale);
}

const createSignificanceReader = (name, row) =>
  createValueReader(name, row, data.codes.significanceScale);

/** Format −log10 of a p-value as the p-value. */
export const formatSignificance = (significance) => formatPValue(10 ** -significance);

export const formatDecimal = (value, decimals = 2) =>
  Number.isFinite(value) ? value.toFixed(decimals).replace("-", "−") : "";

export const filterGenes = (predicate) => createRange(0, geneCount).filter(predicate);

/** Return a column for the gene table, in the form that gene-table.js describes. */
export const createNumberColumn = (title, getSortKey, renderCell) => ({
  title,
  className: "number",
  getSortKey,
  renderCell,
});

export const createPValueColumn = (title, getSignificance) =>
  createNumberColumn(
    title,
    (gene) => -getSignificance(gene),
    (gene) => formatSignificance(getSignificance(gene)),
  );

export const contrasts = (data.contrasts?.definitions ?? []).map((definition, index) => {
  const getFoldChange = createValueReader("contrasts.foldChanges", index);
  const getBound = createCodeReader("contrasts.bounds", index);
  const control = definition.versus === "reference" ? "the reference" : "the first time";
  const prefix = sampleView.hasMultipleConditions ? `${definition.condition}, ` : "";
  return {
    ...definition,
    title: `${prefix}${definition.timeLabelWithUnit} against ${control}`,
    seriesTitle: prefix ? `${definition.condition} against ${control}` : `Against ${control}`,
    getFoldChange,
    formatFoldChange: (gene) => BOUND_PREFIXES[getBound(gene)] + formatDecimal(getFoldChange(gene)),
    getSignificance: createSignificanceReader("contrasts.significances", index),
    /** Return 1 or −1 for a responder, otherwise 0. */
    getDirection: createCodeReader("contrasts.directions", index),
  };
});

/** The contrasts of each condition and control, with those that were clustered first. */
export const contrastSeries = [...new Set(contrasts.map(({ seriesTitle }) => seriesTitle))]
  .map((title) => contrasts.filter(({ seriesTitle }) => seriesTitle === title))
  .sort((a, b) => isClusteredSeries(b) - isClusteredSeries(a));

function isClusteredSeries([{ versus }]) {
  return (versus === "reference") === data.profiles.isDifference;
}

export const rhythms = (data.rhythms?.conditions ?? []).map((condition, index) => {
  const getPercentage = createValueReader("rhythms.phases", index);
  return {
    ...condition,
    getPhase: (gene) => (getPercentage(gene) / 100) * data.rhythms.period,
    getAmplitude: createValueReader("rhythms.amplitudes", index),
    getSignificance: createSignificanceReader("rhythms.significances", index),
    /** Return the 1-based bin of the phase, or 0 if the rhythm is not significant. */
    getBin: createCodeReader("rhythms.bins", index),
  };
});

export const hasRhythmDifference = createCodeReader("rhythms.differs", 0);

export const getRhythmDifferenceSignificance = data["rhythms.differs"]
  ? createSignificanceReader("rhythms.differenceSignificances", 0)
  : null;

export const formatPhase = (phase) => `${formatNumber(phase)} ${data.rhythms.timeUnit}`.trim();

/** Return what to add to a clustered gene's sample to get its normalised value; NaN if imputed. */
export function getNormalisedOffset(gene, sample) {
  const code = data["normalised.codes"][gene * sampleView.design.samples.length + sample];
  if (code > data.maxCode) return NaN;
  return data["normalised.offsets"][gene] + code * data["normalised.steps"][gene];
}
