// Charts of a cluster's or a gene's profile over time, with the conditions overlaid.
//
// A profile has a `view` and a `mean` per point of its design. It may also have an `sd` per point,
// a `band` of [lower, upper] values, the `geneMeans` of sampled genes, `sampleValues` and
// `isImputed(sample)`.

import {
  attachTooltip,
  buildCirclesPath,
  buildLinePath,
  computeExtent,
  createChart,
  createChartWithAxes,
  createLegendEntry,
  createLinearScale,
  findNearest,
} from "./chart.js";
import { data, profileView } from "./data.js";
import { createSvg } from "./dom.js";
import { formatNumber } from "./format.js";
import { state } from "./state.js";

const MAX_GENE_LINES = 60;
const MAX_MEAN_MARKERS = 20;

/** Return the x position of each time, and a range that centres a single time. */
function layOutTimes({ design }) {
  const positions = design.times.map((time, index) => (state.timeAxis === "even" ? index : time));
  const padding = positions.length > 1 ? 0 : 1;
  return { positions, range: [positions[0] - padding, positions.at(-1) + padding] };
}

/** Return the y range for `values`. For ratios and differences it includes 0. */
export const computeValueRange = (values, view = profileView) =>
  computeExtent(view.hasOrigin ? values.concat(0) : values, data.minAxisSpan);

/** Return [mean − sd, mean + sd], each with a value per design point. */
export const computeBand = ({ mean, sd }) =>
  [-1, 1].map((sign) =>
    mean.map((value, point) => (value === null ? NaN : value + sign * sd[point])),
  );

/** Return the `mean`, `sd` and `sampleMeans` of `cluster` in the current view. */
export const getClusterMoments = (cluster) =>
  state.view === profileView ? cluster : cluster.samples;

/** Create a cluster's chart. With one condition, it inherits the colour of its parent element. */
export function createClusterChart(cluster, sharedRange) {
  const { start, stop } = cluster;
  const { mean, sd, sampleMeans } = getClusterMoments(cluster);
  const { design, computePointMeans, hasMeans } = state.view;
  const profile = { view: state.view, mean, sd };
  if (state.chartMode === "replicates" || !hasMeans) profile.sampleValues = sampleMeans;
  else if (state.chartMode === "band" || design.times.length === 1)
    profile.band = computeBand(profile);
  else {
    const count = Math.min(stop - start, Math.ceil(MAX_GENE_LINES / design.conditions.length));
    profile.geneMeans = Array.from({ length: count }, (_, index) =>
      computePointMeans(start + Math.floor(((index + 0.5) * (stop - start)) / count)),
    );
  }
  const values = [mean, profile.sampleValues, profile.band, profile.geneMeans].flat(2);
  return createProfileChart(
    profile,
    260,
    170,
    sharedRange ?? computeValueRange(values, state.view),
  );
}

export function createGeneChart(gene, view, width, height) {
  const profile = buildGeneProfile(gene, view);
  return createProfileChart(profile, width, height, computeValueRange(profile.sampleValues, view));
}

/** Create a gene's chart without axes, for a table cell. */
export function createSparkline(gene) {
  const profile = buildGeneProfile(gene, profileView);
  const { positions, range } = layOutTimes(profileView);
  const scaleX = createLinearScale(range, [2, 118]);
  const scaleY = createLinearScale(computeValueRange(profile.sampleValues), [34, 0]);
  const element = createChart(120, 34, `${profileView.valueTitle} over time`, "sparkline");
  element.append(
    ...createOriginLines(profileView, 0, 120, scaleY),
    ...createProfilePaths(profile, (time) => scaleX(positions[time]), scaleY, true),
  );
  return element;
}

/** Return a line at 0 for differences, where it stands for the reference; otherwise none. */
const createOriginLines = ({ isDifference }, left, right, scaleY) =>
  isDifference ? [createSvg("path", { class: "origin", d: `M${left} ${scaleY(0)}H${right}` })] : [];

export function createConditionLegend({ design, hasMultipleConditions }) {
  return (hasMultipleConditions ? design.conditions : []).map(({ name, colour, dashes }) =>
    createLegendEntry(
      createSvg("path", { class: "line", d: "M1 6H21", color: colour, ...getDashStyle(dashes) }),
      name,
    ),
  );
}

const getDashStyle = (dashes) => ({
  "stroke-dasharray": dashes.map((length) => 2 * length).join(" ") || null,
});

const buildGeneProfile = (gene, view) => ({
  view,
  mean: view.computePointMeans(gene),
  sampleValues: view.getSampleValues(gene),
  isImputed: (sample) => view.isImputed(gene, sample),
});

function createProfileChart(profile, width, height, range) {
  const { view } = profile;
  const { design, formatPoint } = view;
  const { positions, range: timeRange } = layOutTimes(view);
  const xAxis = {
    range: timeRange,
    ticks: positions.map((position, time) => [position, design.timeLabels[time]]),
    title: design.timeTitle,
  };
  const yAxis = { range, title: view.shortValueTitle };
  const { element, scaleX, scaleY } = createChartWithAxes(width, height, xAxis, yAxis);
  const getTimeX = (time) => scaleX(positions[time]);
  element.append(
    ...createOriginLines(view, scaleX(timeRange[0]) - 7, width - 2, scaleY),
    ...createProfilePaths(profile, getTimeX, scaleY, false),
  );
  attachTooltip(element, ({ x }) => {
    const nearestTime = findNearest([...positions.keys()], (time) => Math.abs(getTimeX(time) - x));
    const lines = design.points.map((point, index) => {
      if (point.time !== nearestTime || !Number.isFinite(profile.mean[index])) return null;
      const deviation = profile.sd ? ` ± ${formatNumber(profile.sd[index], 2)}` : "";
      return `${formatPoint(point)}: ${formatNumber(profile.mean[index])}${deviation}`;
    });
    return [view.valueTitle, ...lines];
  });
  return element;
}

/** Return the SVG paths of `profile`. Means and markers come last, so that nothing covers them. */
function createProfilePaths(profile, getTimeX, scaleY, isSparkline) {
  const { design, hasMultipleConditions, hasMeans } = profile.view;
  const getPosition = (time, value) => [getTimeX(time), scaleY(value ?? NaN)];
  const getSamplePositions = (samples) =>
    samples.map((sample) => getPosition(design.samples[sample].time, profile.sampleValues[sample]));
  const createPath = (className, d, attributes) =>
    d && createSvg("path", { class: className, d, ...attributes });
  const background = [];
  const foreground = [];
  for (const { colour, dashes, points, series } of design.conditions) {
    const style = { color: hasMultipleConditions ? colour : null };
    const meanStyle =
      profile.geneMeans && !hasMultipleConditions ? { color: data.colours.text } : style;
    const getPointPositions = (values) =>
      points.map((point) => getPosition(design.points[point].time, values[point]));
    const meanPositions = getPointPositions(profile.mean);
    if (profile.band) {
      const [lower, upper] = profile.band.map(getPointPositions);
      // At a single time the band has no width, so it is stroked as an error bar.
      const className = points.length > 1 ? "band" : "line replicate";
      background.push(createPath(className, buildLinePath([...lower, ...upper.reverse()]), style));
    }
    for (const means of profile.geneMeans ?? []) {
      background.push(createPath("line gene", buildLinePath(getPointPositions(means)), style));
    }
    if (profile.sampleValues) {
      const replicatePaths = series.map((samples) => buildLinePath(getSamplePositions(samples)));
      background.push(createPath("line replicate", replicatePaths.join(""), style));
      const samples =
        isSparkline && series.length ? [] : points.flatMap((point) => design.points[point].samples);
      const imputed = samples.filter((sample) => profile.isImputed?.(sample));
      const measured = samples.filter((sample) => !imputed.includes(sample));
      const measuredPath = buildCirclesPath(getSamplePositions(measured), isSparkline ? 1 : 1.8);
      foreground.push(createPath("markers", measuredPath, { ...style, opacity: 0.7 }));
      if (!isSparkline) {
        const imputedPath = buildCirclesPath(getSamplePositions(imputed), 2.4);
        foreground.push(createPath("imputed-markers", imputedPath, style));
      }
    } else if (points.length <= MAX_MEAN_MARKERS) {
      foreground.push(createPath("markers", buildCirclesPath(meanPositions, 2.4), meanStyle));
    }
    if (!hasMeans) continue;
    foreground.push(
      createPath("line", buildLinePath(meanPositions), { ...meanStyle, ...getDashStyle(dashes) }),
    );
  }
  return [...background, ...foreground].filter(Boolean);
}
