# python make_model.py && opverify run suite.yaml
name: shipping
targets: [mnn, litert, "litert:precision=float16"]
cases:
  - name: net
    model: net.keras
    inputs: samples/    # each batch size among the samples is converted and verified
known_issues:
  # With `verdict`, a worse finding on the same case still fails the run.
  - {target: mnn, case: net, verdict: imprecise, reason: MNN's 3x3 convolution loses a few digits}
