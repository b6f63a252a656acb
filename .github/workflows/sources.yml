# The weights and images belong to others, who may move or delete them.
name: sources
on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  sources:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: pip install --no-cache-dir .
      - name: Download every card and dataset, and check its hash
        run: python scripts/check_sources.py
