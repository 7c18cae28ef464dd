"""Converted cases in one archive, for a host with no network, no TensorFlow and no opverify."""
