# For GitHub Actions: copy it to .github/workflows/. The tests run its `verify` step; it has not run on GitHub.
name: Verify the model
on: [push, pull_request]
jobs:
  verify:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      # OPVERIFY_GIT_URL is a repository variable: where you clone opverify from.
      - run: pip install "opverify[mnn,litert] @ git+${{ vars.OPVERIFY_GIT_URL }}"
      - id: verify
        run: |
          python make_model.py
          opverify run suite.yaml --junit reports/junit.xml --html reports/report.html
      - uses: actions/upload-artifact@v4
        if: always()
        with: {name: reports, path: reports}
