"""How fast sweeps are, beside baselines that run in the same minutes: python -m benchmarks.speed [PART...].

docs/performance.md explains the parts. Keep the machine otherwise idle.
"""
