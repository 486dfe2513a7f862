// The "Excluded genes" section: for each status, its genes in order of their changes.

import { data, sampleView } from "./data.js";
import { setChildren } from "./dom.js";
import { formatInteger } from "./format.js";
import { createGeneCard } from "./gene-card.js";
import { filterGenesByStatus } from "./genes.js";
import { watchState } from "./state.js";

const CARDS_PER_PAGE = 4;

/** Return the range of a gene's mean levels in the conditions. */
function computeConditionRange(gene) {
  const { conditions, points } = sampleView.design;
  const levels = conditions
    .map((condition) => condition.points.flatMap((point) => points[point].samples))
    .map((samples) => sampleView.computeMean(gene, samples))
    .filter(Number.isFinite);
  return Math.max(...levels) - Math.min(...levels);
}

/** Return a function that gives the size of the change that `status` reports for a gene. */
function selectMagnitudeFunction(status) {
  if (status === "constant_difference") return computeConditionRange;
  const changes = data.genes.statistics.find(({ name }) => name === "change")?.values;
  if (changes && ["flat", "uncertain"].includes(status)) return (gene) => changes[gene];
  // Discordant replicates and shared responses cancel out in `change`. The quantisation step is
  // proportional to the range of a gene's samples, so it ranks those genes instead.
  return (gene) => sampleView.steps[gene];
}

export function initExcludedGenes() {
  for (const container of document.querySelectorAll("[data-examples]")) {
    const status = container.dataset.examples;
    const getMagnitude = selectMagnitudeFunction(status);
    const genes = filterGenesByStatus(status)
      .map((gene) => ({ gene, magnitude: getMagnitude(gene) }))
      .sort((a, b) => b.magnitude - a.magnitude)
      .map(({ gene }) => gene);
    initCardPager(container, document.querySelector(`[data-pager=${status}]`), genes);
  }
}

function initCardPager(container, pager, genes) {
  const [, previousButton, nextButton, rangeLabel] = pager.children;
  let start = 0;
  function turnPage(offset) {
    start += offset * CARDS_PER_PAGE;
    const page = genes.slice(start, start + CARDS_PER_PAGE);
    setChildren(
      container,
      page.map((gene) => createGeneCard(gene)),
    );
    rangeLabel.textContent = `${formatInteger(start + 1)} to ${formatInteger(start + page.length)}`;
    previousButton.disabled = start === 0;
    nextButton.disabled = start + CARDS_PER_PAGE >= genes.length;
  }
  previousButton.onclick = () => turnPage(-1);
  nextButton.onclick = () => turnPage(1);
  watchState(["timeAxis"], () => turnPage(0));
}
