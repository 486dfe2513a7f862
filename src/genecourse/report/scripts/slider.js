// The slider that selects k, and the `recut` command that saves the selected cut.

import { data } from "./data.js";
import { bindCopyButton, getCurrentSection, getElement } from "./dom.js";
import { formatCount } from "./format.js";
import { isSavedCut, state, updateState, watchState } from "./state.js";

export const sliderKValues = Object.keys(data.cuts).map(Number);

// The heat map keeps its position if at least this many pixels of it are visible.
const MIN_VISIBLE_PIXELS = 80;

let anchorObserver = null;

/** Return the element that must keep its position on the screen when k changes. */
function findScrollAnchor() {
  const canvas = getElement("heatmap-canvas");
  const { top, bottom } = canvas.getBoundingClientRect();
  const barHeight = document.querySelector(".bar").offsetHeight;
  const visiblePixels = Math.min(bottom, innerHeight) - Math.max(top, barHeight);
  return visiblePixels >= MIN_VISIBLE_PIXELS ? canvas : getCurrentSection();
}

/** Show `k` clusters, keeping the view in position as the content above it resizes. */
export function selectK(k) {
  const anchor = findScrollAnchor();
  const previousTop = anchor.getBoundingClientRect().top;
  const restorePosition = () => scrollBy(0, anchor.getBoundingClientRect().top - previousTop);
  updateState({ k });
  restorePosition();
  // Cards near the window get their real height only when they are first rendered.
  anchorObserver?.disconnect();
  const observer = new ResizeObserver(restorePosition);
  observer.observe(document.querySelector("main"));
  anchorObserver = observer;
  requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(() => observer.disconnect())));
}

export function initSlider() {
  const slider = getElement("k");
  const [minK, maxK] = [sliderKValues[0], sliderKValues.at(-1)];
  const stepK = (offset) => selectK(sliderKValues[sliderKValues.indexOf(state.k) + offset]);
  // Slider values are consecutive, so a saved k far above the scored range is one step past it.
  const getSliderValue = (k) => minK + sliderKValues.indexOf(k);
  Object.assign(slider, { min: minK, max: getSliderValue(maxK) });
  slider.oninput = () => selectK(sliderKValues[slider.valueAsNumber - minK]);
  getElement("k-decrement").onclick = () => stepK(-1);
  getElement("k-increment").onclick = () => stepK(1);
  getElement("k-reset").onclick = () => selectK(data.k);
  bindCopyButton(getElement("recut-copy"), () => data.recutCommands[state.k]);

  const headline = getElement("headline");
  const headlinePrefix = headline.textContent.replace(/ in .*/, "");
  watchState(["k"], () => {
    slider.value = getSliderValue(state.k);
    slider.ariaValueText = formatCount(state.k, "cluster");
    headline.textContent = `${headlinePrefix} in ${formatCount(state.k, "cluster")}`;
    getElement("k-value").textContent = state.k;
    getElement("recut-command").textContent = data.recutCommands[state.k];
    getElement("k-decrement").disabled = state.k === minK;
    getElement("k-increment").disabled = state.k === maxK;
    getElement("k-reset").disabled = isSavedCut();
    getElement("k-reset").textContent = isSavedCut() ? "Saved k" : `Reset to ${data.k}`;
  });
}
