site_name: jaxrl_tab
site_description: Tabular reinforcement learning in JAX
strict: true
use_directory_urls: false # So that the site opens from a folder, without a server.
validation: {anchors: warn, omitted_files: warn}

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

markdown_extensions: [admonition, pymdownx.highlight, pymdownx.superfences, toc: {permalink: true}]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            filters: ["!^_", "!^tree_"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - index.md
  - Learn: [concepts.md, tutorial.md, writing-an-agent.md, theory.md]
  - Use: [running.md, models.md, planners.md, agents.md, studies.md, figures.md, coming-from.md]
  - Look up: [precision.md, performance.md, limits.md, glossary.md, bibliography.md, architecture.md]
  - Reference:
      - reference/models.md
      - reference/envs.md
      - reference/planners.md
      - reference/optimism.md
      - reference/agents.md
      - reference/own-agents.md
      - reference/runs.md
      - reference/figures.md
      - reference/theory.md
