// The dendrogram of the page's clustered genes.
//
// Exactly one merge separates each pair of adjacent genes, so merges are indexed by that boundary:
// merge g joins the subtree that ends at gene g and the subtree that starts at gene g + 1.

import { data } from "./data.js";

export const LEAF = -1;

/** Return each merge's children and its gene range [start, stop), with functions to query them. */
export function buildTree() {
  const { mergeIndices, mergeHeights } = data;
  const mergeCount = mergeIndices.length;
  const upperChild = new Int32Array(mergeCount);
  const lowerChild = new Int32Array(mergeCount);
  const start = new Int32Array(mergeCount);
  const stop = new Int32Array(mergeCount);
  const centres = new Float32Array(mergeCount);
  // The largest subtree built so far that ends, or starts, at each gene.
  const subtreeEndingAt = new Int32Array(mergeCount + 1).fill(LEAF);
  const subtreeStartingAt = new Int32Array(mergeCount + 1).fill(LEAF);
  const mergeOrder = Uint32Array.from(mergeIndices.keys()).sort(
    (a, b) => mergeIndices[a] - mergeIndices[b],
  );

  /** Return the vertical position of `merge`, or of `gene` if `merge` is LEAF. */
  const getCentre = (merge, gene) => (merge === LEAF ? gene + 0.5 : centres[merge]);
  const getHeight = (merge) => (merge === LEAF ? 0 : mergeHeights[merge]);

  for (const merge of mergeOrder) {
    const [upper, lower] = [subtreeEndingAt[merge], subtreeStartingAt[merge + 1]];
    upperChild[merge] = upper;
    lowerChild[merge] = lower;
    start[merge] = upper === LEAF ? merge : start[upper];
    stop[merge] = lower === LEAF ? merge + 2 : stop[lower];
    centres[merge] = (getCentre(upper, merge) + getCentre(lower, merge + 1)) / 2;
    subtreeStartingAt[start[merge]] = subtreeEndingAt[stop[merge] - 1] = merge;
  }
  const root = mergeOrder.at(-1) ?? LEAF;

  /** Return the merge reached by descending towards `gene` while `shouldDescend(child, parent)`. */
  function descendTowards(gene, shouldDescend) {
    let merge = root;
    while (merge !== LEAF) {
      const child = gene <= merge ? upperChild[merge] : lowerChild[merge];
      if (child === LEAF || !shouldDescend(child, merge)) break;
      merge = child;
    }
    return merge;
  }

  return { upperChild, lowerChild, start, stop, getCentre, getHeight, descendTowards };
}
