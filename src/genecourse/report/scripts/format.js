// Number formatting, text measurement and label selection.

// An axis with more labels than this shows them at a regular stride.
const MAX_IRREGULAR_LABELS = 12;
const LABEL_STRIDES = [1, 2, 3, 4, 5, 10, 20, 25, 50, 100];
const INTEGER_FORMAT = new Intl.NumberFormat("en");
export const FONT_FAMILY = getComputedStyle(document.body).fontFamily;

const measurementContext = document.createElement("canvas").getContext("2d");

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export const formatInteger = (value) => INTEGER_FORMAT.format(value);

export const formatCount = (count, noun) =>
  `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;

export const formatPercent = (fraction) => `${formatNumber(100 * fraction, 2)}%`;

/** Format `value` to significant `digits`, or as "" if it is not finite. */
export function formatNumber(value, digits = 3) {
  if (!Number.isFinite(value)) return "";
  const magnitude = Math.abs(value);
  const rounded = Number(value.toPrecision(digits));
  const isPositional = magnitude === 0 || (magnitude >= 1e-3 && magnitude < 1e4);
  return (isPositional ? String(rounded) : rounded.toExponential())
    .replace("e+", "e")
    .replaceAll("-", "−");
}

export const formatPValue = (value) => (value < 1e-300 ? "< 1e−300" : formatNumber(value, 2));

export function measureTextWidth(text, fontSize) {
  measurementContext.font = `${fontSize}px ${FONT_FAMILY}`;
  return measurementContext.measureText(text).width;
}

/** Truncate `text` with an ellipsis if it is wider than `maxWidth`. */
export function truncateText(text, maxWidth, fontSize) {
  if (measureTextWidth(text, fontSize) <= maxWidth) return text;
  const characters = [...text].slice(0, 200);
  while (characters.length && measureTextWidth(`${characters.join("")}…`, fontSize) > maxWidth) {
    characters.pop();
  }
  return `${characters.join("")}…`;
}

/**
 * Return the indices of the labels that fit along an axis, `minSpacing` apart. The algorithm is
 * that of `select_visible_labels` in plotting/canvas.py.
 */
export function selectVisibleLabels(centres, widths, minSpacing = 5) {
  const areSeparated = (a, b) =>
    Math.abs(centres[b] - centres[a]) >= (widths[a] + widths[b]) / 2 + minSpacing;
  if (centres.length > MAX_IRREGULAR_LABELS) {
    for (const stride of LABEL_STRIDES) {
      const indices = [...centres.keys()].filter((index) => index % stride === 0);
      const allFit = indices.slice(1).every((index) => areSeparated(index - stride, index));
      if (indices.length > 2 && allFit) return indices;
    }
  }
  const last = centres.length - 1;
  const indices = last < 0 ? [] : [0];
  for (let index = 1; index <= last; index++) {
    if (areSeparated(indices.at(-1), index) && (index === last || areSeparated(index, last))) {
      indices.push(index);
    }
  }
  return indices;
}
