site_name: fewbayes
site_description: Learn from many small related tasks, then predict a new one from a handful of labels.
site_dir: build/site
use_directory_urls: false # so that the site also opens from disk
exclude_docs: "*.py"
hooks: [docs/hooks.py]
extra_css: [site.css]
watch: [README.md, CONTRIBUTING.md, src]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: table
            filters: ["!^_"]
            members_order: source
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false

nav:
  - Start: index.md
  - terms.md
  - Work with tables:
      - tables.md
      - forecasts.md
      - many-series.md
      - answers.md
      - compare.md
      - files.md
      - sklearn.md
  - Sort and label:
      - sorting-texts.md
      - images-and-text.md
      - segmenting.md
      - labelling.md
  - Do research:
      - methods.md
      - meta-learning.md
      - own-network.md
      - one-task.md
      - long-runs.md
      - adding-a-method.md
  - Look things up:
      - reference.md
      - api.md
      - how-it-works.md
      - model-file.md
      - results.md
      - changes.md
      - contributing.md
