// Colour scales, and bitmaps with one pixel per value.

import { clamp } from "./format.js";

const parseHexColour = (hex) =>
  [1, 3, 5].map((offset) => parseInt(hex.slice(offset, offset + 2), 16));

/** Return a function from a fraction in [0, 1] to [red, green, blue], through even `stops`. */
export function createColourScale(stops) {
  const stopColours = stops.map(parseHexColour);
  const lookupTable = Array.from({ length: 256 }, (_, level) => {
    const position = (level / 255) * (stopColours.length - 1);
    const index = Math.min(Math.floor(position), stopColours.length - 2);
    const [from, to] = [stopColours[index], stopColours[index + 1]];
    return from.map((value, channel) =>
      Math.round(value + (to[channel] - value) * (position - index)),
    );
  });
  return (fraction) => lookupTable[Math.round(255 * clamp(fraction, 0, 1))];
}

/** Return a colour scale for values in [low, high] that maps missing values to `missingColour`. */
export function createValueColourScale(stops, [low, high], missingColour) {
  const getColour = createColourScale(stops);
  const missingRgb = parseHexColour(missingColour);
  return (value) => (Number.isFinite(value) ? getColour((value - low) / (high - low)) : missingRgb);
}

/** Create a canvas with pixels `getPixel(rowMajorIndex)`: [red, green, blue, alpha = 255]. */
export function createBitmap(width, height, getPixel) {
  const image = new ImageData(width, height);
  for (let index = 0; index < width * height; index++) {
    const pixel = getPixel(index);
    for (let channel = 0; channel < 4; channel++) {
      image.data[4 * index + channel] = pixel[channel] ?? 255;
    }
  }
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  canvas.getContext("2d", { willReadFrequently: true }).putImageData(image, 0, 0);
  return canvas;
}
