"""TensorFlow's side. All but `frozen` and `formats` load only inside a sandbox child."""
