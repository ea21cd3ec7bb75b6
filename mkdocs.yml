site_name: vmr-zoo
site_description: A PyTorch Lightning model zoo for video moment retrieval
site_dir: build/site
use_directory_urls: false  # The site opens from a folder, with no server.
strict: true
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
exclude_docs: |
  *.dot
  *.py
  __pycache__/
hooks: [docs/scripts/hooks.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, notebooks, src]
theme:
  name: material
  font: false  # Web fonts would come from the network.
  icon: {logo: material/filmstrip}
  features: [content.code.copy, navigation.expand, navigation.footer, navigation.indexes, navigation.tabs]
extra:
  generator: false
extra_css: [style.css]
markdown_extensions:
  - pymdownx.highlight: {pygments_lang_class: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: public
            members_order: source
            heading_level: 1
            show_root_heading: true
            show_source: false
            show_symbol_type_heading: true
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            line_length: 80
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, returns_multiple_items: false}
nav:
  - Home:
      - index.md
      - get_started.md
      - glossary.md
      - CHANGELOG.md
  - Tutorials:
      - Overview: tutorials.md
      - tutorials/1_quick_start.md
      - tutorials/2_weak_supervision.md
      - tutorials/3_components.md
      - tutorials/4_errors.md
      - tutorials/5_video_search.md
  - Guides:
      - How-to guides:
          - extending.md
          - own_data.md
          - stages.md
          - lighthouse.md
          - videos.md
          - page.md
          - converting.md
          - export.md
          - reproducing.md
          - tables.md
          - video_llms.md
          - figures.md
      - Topics:
          - training.md
          - data.md
          - training_data.md
          - fine_tuning.md
          - long_videos.md
          - metrics.md
          - predictions.md
          - experiments.md
          - search.md
          - server.md
  - Models:
      - drnet.md
      - ddcnet.md
      - cpl.md
      - detr.md
      - univtg.md
      - shared_space.md
      - blind.md
  - Results:
      - results.md
      - performance.md
  - API:
      - Overview: api.md
      - api/vmr_zoo.md
      - api/models.md
      - api/parts.md
      - api/data.md
      - api/annotations.md
      - api/metrics.md
      - api/plots.md
      - api/video.md
      - api/export.md
      - api/components.md
      - api/losses.md
      - api/postprocessing.md
      - api/spans.md
      - api/types.md
      - api/ops.md
      - api/cli.md
  - Development:
      - CONTRIBUTING.md
      - architecture.md
