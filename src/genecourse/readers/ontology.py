"""Read an OBO ontology, and propagate annotations from its terms to their ancestors.

Only the tags that propagation needs are parsed: a complete parser takes longer than the analysis.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from genecourse.errors import InputError
from genecourse.readers import files

ONTOLOGY_HINT = (
    "Download https://purl.obolibrary.org/obo/go/go-basic.obo and pass --ontology go-basic.obo"
)

_ID_PATTERN, _PARENT_PATTERN, _ALTERNATIVE_PATTERN, _REPLACEMENT_PATTERN = (
    re.compile(rf"\n{tag}[ \t]*([^\s!{{]+)")
    for tag in (
        "id:",
        r"(?:is_a:|relationship:[ \t]*(?:part_of|BFO:0000050)[ \t])",
        "alt_id:",
        "replaced_by:",
    )
)
_OBSOLETE_PATTERN = re.compile(r"\nis_obsolete:[ \t]*true")
_NAME_PATTERN = re.compile(r"\nname:(.*)")
# A value ends at an unescaped comment or at trailing modifiers.
_VALUE_SUFFIX_PATTERN = re.compile(r"\s+(!.*|\{[^{}]*=[^{}]*\}\s*(!.*)?)$")
_ESCAPE_PATTERN = re.compile(r"\\(.)")


@dataclass(eq=False)
class Ontology:
    """The terms of an ontology.

    Attributes
    ----------
    source_name : str
        The file, for messages.
    stanzas : dict of str to str
        The unparsed tags of each current term, by id. A species uses few of them.
    replacements : dict of str to str
        The id that replaces each alternative id, and each obsolete id that has one replacement.
    """

    source_name: str
    stanzas: dict[str, str] = field(default_factory=dict)
    replacements: dict[str, str] = field(default_factory=dict)

    def resolve_id(self, term: str) -> str | None:
        """Return the current id of `term`, or None if it is unknown or has no replacement."""
        visited = set()
        while term not in self.stanzas:
            if term in visited or term not in self.replacements:
                return None
            visited.add(term)
            term = self.replacements[term]
        return term

    def parse_name(self, term: str) -> str:
        """Return the name of the current `term`, or "" if it has none."""
        name = match[1] if (match := _NAME_PATTERN.search(self.stanzas[term])) else ""
        if "!" in name or "{" in name:
            name = _VALUE_SUFFIX_PATTERN.sub("", name)
        return (_ESCAPE_PATTERN.sub(r"\1", name) if "\\" in name else name).strip()

    def propagate_items(self, items_by_term: Mapping[str, Iterable[int]]) -> dict[str, set[int]]:
        """Return the items of each term and of its descendants by ``is_a`` and ``part_of``.

        A term precedes its ancestors, so the most specific of equally enriched terms ranks first.
        """
        items = {term: set(term_items) for term, term_items in items_by_term.items()}
        parents: dict[str, set[str]] = {}
        child_counts: dict[str, int] = {}
        pending = list(items)
        while pending:
            term = pending.pop()
            parent_ids = _PARENT_PATTERN.findall(self.stanzas[term])
            parents[term] = set(filter(None, map(self.resolve_id, parent_ids)))
            for parent in parents[term]:
                child_counts[parent] = child_counts.get(parent, 0) + 1
                if parent not in items:
                    items[parent] = set()
                    pending.append(parent)
        # Kahn's topological sort: the list grows while it is iterated.
        order = sorted(items.keys() - child_counts.keys())
        for term in order:
            for parent in sorted(parents[term]):
                items[parent] |= items[term]
                child_counts[parent] -= 1
                if not child_counts[parent]:
                    order.append(parent)
        if len(order) < len(items):
            raise InputError(
                f"{self.source_name} has a cycle of is_a and part_of relations, at or below "
                f"{min(items.keys() - set(order))}. Use an acyclic release, such as go-basic.obo."
            )
        return {term: items[term] for term in order}


def read_ontology(path: files.FilePath) -> Ontology:
    """Read the ``[Term]`` stanzas of an OBO 1.2 or 1.4 file, which may be compressed."""
    file = files.load_file(path)
    text = file.to_utf8().decode() if file.container_type == "text" else ""
    ontology = Ontology(file.name)
    for stanza in f"\n{text}".split("\n["):
        if not stanza.startswith("Term]") or not (match := _ID_PATTERN.search(stanza)):
            continue
        if "is_obsolete:" not in stanza or not _OBSOLETE_PATTERN.search(stanza):
            ontology.stanzas[match[1]] = stanza
        elif len(successors := _REPLACEMENT_PATTERN.findall(stanza)) == 1:
            ontology.replacements[match[1]] = successors[0]
        if "alt_id:" in stanza:
            ontology.replacements |= dict.fromkeys(_ALTERNATIVE_PATTERN.findall(stanza), match[1])
    if not ontology.stanzas:
        raise InputError(
            f"{file.name} has no [Term] stanza with an id, so it is not an OBO file; OWL and JSON "
            f"are not supported. {ONTOLOGY_HINT}."
        )
    return ontology
