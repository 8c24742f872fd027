site_name: steadyrank
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - tables
  - fenced_code
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - Start: index.md
  - Jobs:
      - multitask.md
      - curves.md
      - inference.md
      - forecast.md
      - lasso.md
      - trace.md
      - complete.md
      - impute.md
      - check.md
  - Using it:
      - input.md
      - command-line.md
      - files.md
      - plots.md
      - scaling.md
      - coming-from.md
      - limits.md
  - Methods:
      - methods/noise.md
      - methods/cells.md
      - methods/multitask.md
      - methods/time.md
      - methods/regression.md
      - methods/completion.md
      - methods/imputation.md
  - Evidence:
      - benchmarks.md
      - papers.md
  - Reference:
      - api.md
      - model-format.md
      - contributing.md
