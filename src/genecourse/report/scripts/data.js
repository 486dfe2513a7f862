// The payload that payload.py built and encoding.py encoded, and accessors for it.
//
// A `gene` is an index into the page's genes. Clustered genes come first, in the display order of
// the tree, so every cluster is a contiguous range. A `sample`, `point` (a condition at one time),
// `time` or `condition` is an index into the corresponding list of a `design`.
//
// A view is a matrix of genes × samples with its design and scale. `profileView` holds what was
// clustered; if `isFitted`, its "samples" are fitted values, one per point. `sampleView` holds the
// measured samples, and is the same object if those were clustered.

import { getElement } from "./dom.js";

const ARRAY_TYPES = {
  int8: Int8Array,
  int16: Int16Array,
  uint8: Uint8Array,
  uint32: Uint32Array,
  float32: Float32Array,
  float64: Float64Array,
};

export const data = await decodePayload(getElement("payload").textContent);
export const profileView = createView(data.profiles, "profiles");
export const sampleView = data.samples ? createView(data.samples, "samples") : profileView;
export const hasDerivedProfiles = sampleView !== profileView;
export const { design } = profileView;
export const geneCount = data.genes.ids.length;
export const isSubsampled = geneCount < data.totalGeneCount;

async function decodePayload(base64) {
  const binary = atob(base64);
  const compressed = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) compressed[index] = binary.charCodeAt(index);
  const stream = new Response(compressed).body.pipeThrough(new DecompressionStream("gzip"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  let offset = bytes.indexOf("\n".charCodeAt(0)) + 1;
  const payload = JSON.parse(new TextDecoder().decode(bytes.subarray(0, offset)));
  for (const [name, type, byteLength] of payload.arrays) {
    payload[name] = new ARRAY_TYPES[type](bytes.buffer.slice(offset, offset + byteLength));
    offset += byteLength;
  }
  return payload;
}

/** Add to a view's `properties` the arrays under `name`, and their accessors. */
function createView(properties, name) {
  const [codes, offsets, steps, imputedBits] = ["codes", "offsets", "steps", "imputedBits"].map(
    (key) => data[`${name}.${key}`],
  );
  const { samples, points, conditions, timeLabelsWithUnit } = properties.design;
  const isMultiCondition = conditions.length > 1;

  /** Return the dequantised value, or NaN if it is missing and was not imputed. */
  function getValue(gene, sample) {
    const code = codes[gene * samples.length + sample];
    return code > data.maxCode ? NaN : offsets[gene] + code * steps[gene];
  }

  /** Return the mean of `gene` over `sampleIndices`, ignoring missing values. */
  function computeGeneMean(gene, sampleIndices) {
    let sum = 0;
    let count = 0;
    for (const sample of sampleIndices) {
      const value = getValue(gene, sample);
      if (!Number.isNaN(value)) {
        sum += value;
        count++;
      }
    }
    return sum / count;
  }

  return {
    ...properties,
    offsets,
    steps,
    hasMultipleConditions: isMultiCondition,
    computeMean: computeGeneMean,
    getSampleValues: (gene) => samples.map((_, sample) => getValue(gene, sample)),
    computePointMeans: (gene) => points.map((point) => computeGeneMean(gene, point.samples)),
    /** Return 1 if the value was imputed, otherwise 0. */
    isImputed(gene, sample) {
      const index = gene * samples.length + sample;
      return (imputedBits[index >> 3] >> (index & 7)) & 1;
    },
    /** Format a design point or a sample as, for example, "mutant, 30 min". */
    formatPoint({ condition, time }) {
      const timeLabel = timeLabelsWithUnit[time];
      return isMultiCondition ? `${conditions[condition].name}, ${timeLabel}` : timeLabel;
    },
  };
}

export const getGeneId = (gene) => data.genes.ids[gene];

export const getGeneSymbol = (gene) => data.genes.symbols?.[gene] ?? "";

export const getGeneName = (gene) => getGeneSymbol(gene) || getGeneId(gene);

export const getGeneStatus = (gene) => data.statuses[data.statusCodes[gene]];

/** Return the integers from `start` up to, but excluding, `stop`. */
export const createRange = (start, stop) =>
  Array.from({ length: stop - start }, (_, index) => start + index);

/** Decode the delta-encoded genes of a gene set. The largest sets may not be embedded. */
export function decodeTermMembers(termIndex) {
  let gene = 0;
  return data.termMembers[termIndex].map((delta) => (gene += delta));
}
