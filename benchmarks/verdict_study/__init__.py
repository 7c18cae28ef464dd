"""How well the error budget tells planted faults from honest results: python -m benchmarks.verdict_study."""

import os

from opverify.pipeline.sandbox.environment import QUIET_SETTINGS

os.environ.update(QUIET_SETTINGS)  # before TensorFlow is imported, so that faults are planted in the same reference
