site_name: Feedline
site_dir: build/site
theme: readthedocs
hooks: [docs/home_page.py]
exclude_docs: "*.py"
markdown_extensions:
  - toc: { permalink: true }
validation:
  links: { anchors: warn }
nav:
  - Home: index.md
  - Start:
      - Tour: guide.md
      - training.md
      - from-tf-data.md
      - choosing.md
  - Data:
      - files.md
      - csv.md
      - json.md
      - parquet.md
      - images.md
      - audio.md
      - text.md
      - language-models.md
      - fine-tuning.md
      - storage-and-ray.md
      - sources.md
  - Pipelines:
      - functions.md
      - loader.md
      - long-runs.md
      - recipes.md
      - inspect-and-profile.md
  - Reference:
      - guarantees.md
      - api.md
      - benchmarks.md
      - upgrading.md
      - architecture.md
