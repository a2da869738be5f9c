site_name: sbml_estimate
site_description: Parameter estimation for SBML, PySB, COPASI and PEtab models
strict: true
use_directory_urls: false # The pages also open as files.
exclude_docs: /tools/
watch: [README.md, sbml_estimate, plugins]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false # It would load from the network. Pygments highlights at build time.
extra_css: [stylesheets/site.css]

hooks: [docs/tools/site_hooks.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., plugins]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            line_length: 90
            merge_init_into_class: true
            members_order: source
            inherited_members: true
            preload_modules: [sbml_estimate_alternating_regression]
            filters: ["!^_"]
            docstring_section_style: list
markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

nav:
  - Home: index.md
  - Start:
      - getting-started.md
      - migrating.md
  - Tutorials:
      - tutorials/pysb.md
      - tutorials/copasi.md
      - tutorials/subsystems.md
      - tutorials/alternating-regression.md
  - Models and data:
      - models.md
      - pysb.md
      - copasi-and-petab.md
      - data-tables.md
      - protocols.md
      - constraints.md
      - trajectory-functions.md
  - Fitting:
      - methods.md
      - subsystems.md
      - s-systems.md
      - results.md
      - clusters.md
  - Reference:
      - api.md
      - commands.md
      - method-options.md
      - result-format.md
      - limits.md
      - benchmarks.md
      - comparison.md
  - Development:
      - plugins.md
      - architecture.md
      - contributing.md
      - changelog.md
