# For GitHub Actions: copy it to .github/workflows/. The tests run its `verify` step; it has not run on GitHub.
name: Gate merges on regressions
on:
  push: {branches: [main]}
  pull_request:
  # The job fails while there is no history. Run it by hand on main with this ticked: once, and if the cache expires.
  workflow_dispatch:
    inputs:
      start-history: {description: Take what has no history as the starting point, type: boolean}
env:
  OPVERIFY_HOME: ${{ github.workspace }}/.opverify
  # Where you clone opverify from. It stands here, since a fork's pull request gets no variable or secret.
  OPVERIFY_GIT_URL: https://git.example.com/opverify.git
permissions: {contents: read}
jobs:
  verify:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - run: pip install "opverify @ git+$OPVERIFY_GIT_URL"
      # Every job starts from the history of main, and only main adds to it.
      - uses: actions/cache/restore@v4
        with: {path: .opverify, key: "opverify-${{ github.run_id }}", restore-keys: opverify-}
      - id: verify
        run: >-
          opverify run suite.yaml --targets-file targets.toml --fail-on regression $START
          --junit reports/junit.xml --markdown reports/summary.md
        env:
          START: ${{ inputs.start-history && '--start-history' || '' }}
      - uses: actions/cache/save@v4
        if: always() && github.ref == 'refs/heads/main'
        with: {path: .opverify, key: "opverify-${{ github.run_id }}"}
      - if: always()
        run: cat reports/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with: {name: reports, path: reports}
