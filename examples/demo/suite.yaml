# What `make demo` verifies, on every runtime that is installed. make_models.py writes the models.
name: demo
cases:
  - model: classifier.keras
  - model: segmenter.keras
    known_issues:
      - target: mnn
        verdict: mismatch
        reason: MNN's nearest-neighbour resize picks other pixels than TensorFlow's
