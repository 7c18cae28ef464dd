# For GitHub Actions: copy it to .github/workflows/. The tests run its `verify` step; it has not run on GitHub.
name: Verify the model
on: [push, pull_request]
env:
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
      - run: pip install "opverify[mnn,litert] @ git+$OPVERIFY_GIT_URL"
      - id: verify
        run: |
          python make_model.py
          opverify run suite.yaml --junit reports/junit.xml --html reports/report.html --markdown reports/summary.md
      - if: always()
        run: cat reports/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with: {name: reports, path: reports}
