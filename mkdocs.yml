site_name: jaxbandits
site_description: Batched simulation of bandit algorithms that cooperate under limited communication
strict: true
use_directory_urls: false  # The site must also open from a local directory.
hooks: [scripts/manual.py]
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [scripts/manual.py:Fields]
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Overview: index.md
  - tutorial.md
  - Task guides:
      - simulating.md
      - algorithms.md
      - results.md
      - data-files.md
      - experiments.md
      - tuning.md
      - gradients.md
      - long-runs.md
      - gpu.md
  - Lines of research:
      - asynchronous.md
      - networks.md
      - imperfect-communication.md
      - channels.md
      - rivals.md
      - consensus.md
      - corruption.md
      - contextual.md
      - quantile.md
  - Extending:
      - extending.md
      - custom-policies.md
      - custom-protocols.md
      - custom-algorithms.md
      - mailbox.md
      - custom-environments.md
      - custom-contextual.md
      - custom-metrics.md
  - Reference:
      - glossary.md
      - compatibility.md
      - result-variables.md
      - experiment-keys.md
      - command.md
      - limits.md
  - Measurements:
      - replication.md
      - performance.md
      - measurements.md
  - architecture.md
  - API:
      - api/functions.md
      - api/algorithms.md
      - api/environments.md
      - api/results.md
      - api/theory.md
      - api/ops.md
