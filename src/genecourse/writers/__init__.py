"""Writers for expression tables, and exporters of results to the formats of other programs."""
