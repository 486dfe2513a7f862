"""The interactive report: one self-contained HTML file.

`html` renders the Jinja template `page.html` and inlines `styles/`, `scripts/` and the data, which
`payload` builds and `encoding` compresses.
"""
