site_name: ltts
theme:
  name: readthedocs
  highlightjs: false
validation:
  anchors: warn
  omitted_files: warn
nav:
  - Getting started:
      - index.md
      - installation.md
  - Classification:
      - classification.md
      - monitoring.md
  - Forecasting:
      - forecasting.md
      - series.md
      - planning.md
      - pretrained.md
  - Both estimators:
      - datasets.md
      - evaluation.md
      - tuning.md
      - inspection.md
      - sktime.md
  - Production:
      - saving.md
      - scale.md
  - Methods:
      - timelt.md
      - atm.md
      - references.md
  - Benchmarks:
      - classification-results.md
      - forecasting-results.md
      - speed.md
      - baselines.md
      - baseline-implementations.md
      - benchmarking.md
  - Reference:
      - api.md
  - Development:
      - contributing.md
      - architecture.md
      - file-format.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            # Types are in the signatures, and the estimators' parameters are inherited dataclass fields.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            filters: ["!^_"]
            inherited_members: true
            show_root_heading: true
            show_source: false
