"""The float64 oracle and its sensitivity runs. They need TensorFlow, so they load only in a sandbox child."""
