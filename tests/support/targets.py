"""What the tests of targets share."""

import pytest

from opverify.contract.suite import TargetContract


class WarmContract(TargetContract):
    @pytest.fixture
    def verifier(self, warm_verifier):
        return warm_verifier
