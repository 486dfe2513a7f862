"""The result of an analysis: its fields, its diagnostics and messages, and its saved format."""
