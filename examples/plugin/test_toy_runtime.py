from opverify.contract.suite import TargetContract


class TestToyRuntime(TargetContract):
    target = "toy-runtime"
    # These need ops that it lacks, so they must be `unsupported`. Every other graph must pass.
    declines = (
        "scalars",
        "wide-integers",
        "booleans",
        "second-output-of-a-split",
        "outputs-of-a-split-in-reverse",
        "four-dimensions",
        "four-equal-dimensions",
        "unsupported-op",
    )
