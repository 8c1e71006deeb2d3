site_name: jaxsps
site_description: Exact finite-sample confidence regions for identified systems
exclude_docs: "*.py"
use_directory_urls: false
hooks: [docs/hooks.py]

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

nav:
  - Start: index.md
  - Guide:
      - methods.md
      - regions.md
      - reports.md
      - plants.md
      - random-inputs.md
      - records.md
      - command-line.md
  - Notebooks:
      - notebooks/1-quick-start.ipynb
      - notebooks/2-undermodelling.ipynb
      - notebooks/3-overview.ipynb
      - notebooks/4-large-grids.ipynb
      - notebooks/5-high-dimension.ipynb
      - notebooks/6-hair-dryer.ipynb
      - notebooks/7-own-model.ipynb
      - notebooks/8-step-test-to-pi.ipynb
      - notebooks/9-any-noise-and-the-dryer.ipynb
  - Reference:
      - api.md
      - conventions.md
      - maths.md
      - scale.md
      - benchmarks.md
      - CHANGELOG.md
  - Development:
      - architecture.md
      - extending.md
      - CONTRIBUTING.md

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.arithmatex: {generic: true}
  - toc: {permalink: true}

plugins:
  - search
  - mkdocs-jupyter: {include: ["*.ipynb"], cache: false, ignore_h1_titles: true, custom_mathjax_url: " "}
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            docstring_section_style: list
            docstring_options: {warnings: false, returns_multiple_items: false}
            filters: ["!^_", "!^(sheet|tree_.*|with_survey)$"]
