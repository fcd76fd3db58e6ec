site_name: AnomExpert
site_description: Diagnose a whole ultrasound exam from case-level labels.
# Plain .html links, so that site/index.html opens without a server.
use_directory_urls: false
exclude_docs: hooks/
hooks: [docs/hooks/reference.py]

theme:
  name: readthedocs
  highlightjs: false  # Or every page would fetch a script from another host.
extra_css: [manual.css]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., baselines]
          options:
            show_root_heading: true
            show_source: false
            merge_init_into_class: true
            separate_signature: true
            heading_level: 3
            filters: ["!^_"]

markdown_extensions:
  - toc: {permalink: true, toc_depth: 3}

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - index.md
      - tutorial.md
  - How to:
      - data.md
      - cohorts.md
      - features.md
      - audit.md
      - recipes.md
      - runs.md
      - folds.md
      - regression.md
      - novelty.md
      - report.md
      - studies.md
      - explain.md
      - heat-maps.md
      - predict.md
      - adapt.md
      - serve.md
      - python.md
      - lightning.md
      - your-method.md
      - wandb.md
  - Evidence:
      - results.md
      - comparison.md
      - ablations.md
      - promises.md
      - performance.md
  - Reference:
      - commands.md
      - settings.md
      - formats.md
      - methods.md
      - encoders.md
      - images.md
      - phantom.md
      - api.md
      - development.md
      - changelog.md
