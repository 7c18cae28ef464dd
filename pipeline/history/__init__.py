"""What changed between runs: regressions, fixes, drift and flakiness."""
