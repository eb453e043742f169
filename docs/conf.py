"""Sphinx's settings. Its source folder is the repository, so that the README is the front page."""

from importlib import metadata

project = "gnn_limits"
author = copyright = "The gnn_limits developers"
release = metadata.version("gnn-limits")

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "sphinx_external_toc",
]
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**"]
exclude_patterns = [".*", "build", "results"]
external_toc_path = "docs/toc.yml"
myst_heading_anchors = 3

_OF_SCIKIT_LEARN = [f"set_{m}_request" for m in ("fit", "predict", "predict_proba", "score")]
autodoc_default_options = {"exclude-members": ",".join([*_OF_SCIKIT_LEARN, "get_metadata_routing"])}
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings say what each argument takes
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"gnn_limits {release}"
html_copy_source = False
html_static_path = ["static"]
html_css_files = ["wide.css"]
copybutton_exclude = ".linenos, .gp, .go"
