"""TensorFlow's side. All but `formats` loads only inside a sandbox child."""
