// The heat map's columns and values, and their downsampling to the screen resolution.

import { createRange, data } from "./data.js";

/** Return a {point, samples} column per sample (`mode` "samples") or per design point ("means"). */
export function buildHeatmapColumns(design, mode) {
  return design.conditions
    .flatMap(({ points }) => points.map((index) => design.points[index]))
    .flatMap((point) =>
      mode === "means"
        ? [{ point, samples: point.samples }]
        : point.samples.map((sample) => ({ point, samples: [sample] })),
    );
}

/**
 * Return row-major matrices of clustered genes × `columns`: the `values`, and in `imputedLevels`
 * the imputed fraction of each cell, from 0 to 255.
 */
export function buildHeatmapMatrix({ design, computeMean, isImputed }, columns, isCentred) {
  const values = new Float32Array(data.clusteredCount * columns.length);
  const imputedLevels = new Uint8Array(values.length);
  const allSamples = createRange(0, design.samples.length);
  for (let gene = 0, cell = 0; gene < data.clusteredCount; gene++) {
    const offset = isCentred ? computeMean(gene, allSamples) : 0;
    for (const { samples } of columns) {
      let imputedCount = 0;
      for (const sample of samples) imputedCount += isImputed(gene, sample);
      imputedLevels[cell] = (255 * imputedCount) / samples.length;
      values[cell++] = computeMean(gene, samples) - offset;
    }
  }
  return { values, imputedLevels, width: columns.length };
}

/** Reduce the genes in [start, stop) to at most `maxRows` rows, by averaging adjacent genes. */
export function downsampleRows({ values, imputedLevels, width }, [start, stop], maxRows) {
  const height = Math.min(stop - start, maxRows);
  const valueSums = new Float32Array(width * height);
  const imputedSums = new Float32Array(width * height);
  const counts = new Float32Array(width * height);
  for (let gene = start; gene < stop; gene++) {
    const rowOffset = Math.floor(((gene - start) * height) / (stop - start)) * width;
    for (let column = 0, cell = gene * width; column < width; column++, cell++) {
      if (Number.isNaN(values[cell])) continue;
      valueSums[rowOffset + column] += values[cell];
      imputedSums[rowOffset + column] += imputedLevels[cell];
      counts[rowOffset + column]++;
    }
  }
  return {
    width,
    height,
    values: valueSums.map((sum, cell) => sum / counts[cell]),
    imputedLevels: imputedSums.map((sum, cell) => sum / (counts[cell] || 1)),
  };
}
