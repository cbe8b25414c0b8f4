"""Sphinx's settings. `make docs` builds the site into build/docs, without a network."""

import symprop

project = "symprop"
release = symprop.__version__
html_title = f"symprop {release}"

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
templates_path = ["_templates"]
exclude_patterns = ["**/.ipynb_checkpoints"]

myst_heading_anchors = 4  # links to headings then work here as they do in a repository's viewer
highlight_language = "none"

nb_execution_mode = "force"
nb_execution_raise_on_error = True
nb_execution_timeout = 600
nb_output_stderr = "error"  # a warning in the notebook fails the build

default_role = "code"
autodoc_typehints = "none"  # the docstrings give the types in words
# scikit-learn adds these to its estimators, with links into its own manual.
autodoc_default_options = {"exclude-members": "set_fit_request, set_score_request"}
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_show_copyright = False
html_copy_source = False
