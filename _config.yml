title: Concept Preference Optimization
author: The cpo-tutorial authors
copyright: "2026"
only_build_toc_files: true
exclude_patterns: [".*", ".*/**", _build, runs, tests, cpo_tutorial]

# Set the address, such as https://github.com/OWNER/NAME, and then run `make address`.
repository:
  url: ""
  branch: main

bibtex_bibfiles: [book/references.bib]

execute:
  execute_notebooks: "off" # The notebooks are committed with their outputs.

parse:
  myst_enable_extensions: [colon_fence, dollarmath]

html:
  use_multitoc_numbering: true

launch_buttons:
  notebook_interface: jupyterlab
  binderhub_url: ""

sphinx:
  extra_extensions: [sphinx-mathjax-offline, sphinx.ext.autodoc, sphinx.ext.napoleon]
  local_extensions:
    notebook_outputs: book/_ext
    noise_dial: book/_ext
    board: book/_ext
    claims: book/_ext
    citations: book/_ext
    code_lines: book/_ext
    command_help: book/_ext
    repository: book/_ext
    package_wheel: book/_ext
  config:
    html_static_path: [book/_static]
    html_css_files: [book.css]
    html_js_files: [phone.js]
    autodoc_member_order: bysource
    autodoc_typehints: none
    napoleon_use_ivar: true
    toc_object_entries: false
    bibtex_reference_style: author_year_round
    html_context: { default_mode: auto }
    myst_heading_anchors: 3
    nb_merge_streams: true
