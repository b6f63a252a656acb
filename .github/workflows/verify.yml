# This runs a stranger's code, so it has no secrets and can write nothing.
name: verify
on:
  pull_request:
    paths: ["leaderboards/**", "model_zoo/**"]
permissions:
  contents: read
jobs:
  verify:
    runs-on: ubuntu-latest
    timeout-minutes: 300
    env:
      # The checkout is the pull request merged into its base branch as that is now. The event's
      # own base commit can be older, and main's later commits would then count as the submission's.
      BASE: HEAD^1
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - name: Install the base branch's judge
        run: |
          git worktree add --detach "$RUNNER_TEMP/base" "$BASE"
          pip install "$RUNNER_TEMP/base[diffusers,transformers]"
      - name: Verify with the pull request's zoo
        run: PYTHONPATH="$PWD/model_zoo" aigibench verify --base "$BASE"
