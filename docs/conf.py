"""Sphinx settings. `sphinx-build --conf-dir docs . build/docs` renders the manual, and reports broken links."""

project = "dynaprobe"
extensions = ["myst_parser"]
root_doc = "README"
include_patterns = ["*.md", "docs/**.md"]
myst_heading_anchors = 4
# The README's table links to the pages, so there is no toctree.
suppress_warnings = ["toc.not_included"]
html_theme_options = {"nosidebar": True, "page_width": "1000px"}
