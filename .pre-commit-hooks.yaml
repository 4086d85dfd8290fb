- id: allocconf
  name: allocconf check
  description: Check the allocator settings of PyTorch, TensorFlow and JAX where the files set them
  entry: allocconf check --force-exclude
  language: rust
  types: [text]
  # Generated from src/scan/kind.rs by `SNAPSHOTS=overwrite cargo test --lib pre_commit`.
  exclude: '(?i)(^|/)(?!cmakelists\.txt)([^/]*\.(adoc|csv|diff|dockerignore|err|gitignore|htm|html|ignore|jsonl|lock|log|map|markdown|md|mdc|mdx|ndjson|org|out|output|patch|po|pot|qmd|rmd|rst|rtf|sarif|snap|stderr|stdout|svg|tex|tsv|txt)|(?!\.env|dockerfile|containerfile)[^/]*\.[oe]?\d+|\.bash_history|\.zsh_history|changelog|changes|license|log|metadata|news|notes|pkg-info|readme|stderr|stdout|todo)([._-](dist|envsubst|erb|example|in|j2|jinja|jinja2|sample|template|tmpl|tpl))?$'
  # Warnings do not fail the hook, and would otherwise not be shown.
  verbose: true
