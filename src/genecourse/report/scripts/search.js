// Gene search: by substring for a single term, and by exact name for a list.

import { data, geneCount, getGeneId, getGeneSymbol } from "./data.js";

const VERSIONED_ID_PATTERN = /^((?:ens[a-z]*|[nx][mrp]_)\d+)\.\d+$/;
// In order of precedence.
const LIST_SEPARATORS = [/[\r\n\t]+/, /[,;]+/, /\s+/];

/** Remove case, padding and any Ensembl or RefSeq version, as gene set matching does. */
const normaliseName = (name) => name.trim().toLowerCase().replace(VERSIONED_ID_PATTERN, "$1");

let nameIndex = null;

/** Map each normalised id and symbol to its genes. A cell may list several symbols. */
function buildNameIndex() {
  const index = new Map();
  for (let gene = 0; gene < geneCount; gene++) {
    const symbol = getGeneSymbol(gene);
    const names = [getGeneId(gene), symbol, ...symbol.split(/;|\/\/\/|\|/)];
    for (const key of new Set(names.map(normaliseName))) {
      if (!key) continue;
      if (!index.has(key)) index.set(key, []);
      index.get(key).push(gene);
    }
  }
  return index;
}

function findExactMatches(name) {
  nameIndex ??= buildNameIndex();
  return nameIndex.get(normaliseName(name)) ?? [];
}

/** Return exact name matches, then name prefix matches, then substring matches in any column. */
function findPartialMatches(query) {
  const key = normaliseName(query);
  const { ids, symbols, annotations } = data.genes;
  const nameColumns = [ids, symbols].filter(Boolean);
  const matches = new Set(findExactMatches(query));
  const addMatches = (columns, isMatch) => {
    for (const column of columns) {
      for (const [gene, cell] of column.entries()) {
        if (isMatch(cell.toLowerCase())) matches.add(gene);
      }
    }
  };
  addMatches(nameColumns, (cell) => cell.startsWith(key));
  const allColumns = [...nameColumns, ...annotations.map(({ values }) => values)];
  addMatches(allColumns, (cell) => cell.includes(key));
  return [...matches];
}

/** Split `text` into names. A name may contain a separator, so an exact match is never split. */
function splitNames(text, separators = LIST_SEPARATORS) {
  if (findExactMatches(text).length) return [text.trim()];
  // Strip the quotes and brackets of a pasted R vector or Python list.
  if (!separators.length) return [text.replace(/^(c\(|[["'])+|["')\]]+$/g, "")].filter(Boolean);
  return text.split(separators[0]).flatMap((part) => splitNames(part, separators.slice(1)));
}

/** Return the `genes` that match `query`, and the names in it that are `unmatched`. */
export function searchGenes(query) {
  const names = [...new Set(splitNames(query))];
  const exactMatches = names.flatMap(findExactMatches);
  const isList = names.length > 1 && (exactMatches.length > 0 || /[\n\t,;]/.test(query.trim()));
  if (isList) {
    const unmatched = names.filter((name) => !findExactMatches(name).length);
    return { genes: [...new Set(exactMatches)], unmatched };
  }
  const genes = findPartialMatches(names.length === 1 ? names[0] : query);
  return { genes, unmatched: genes.length ? [] : [query.trim()] };
}
