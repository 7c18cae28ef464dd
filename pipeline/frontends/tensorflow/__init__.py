"""TensorFlow's front end. It loads only inside a sandbox child, and only `front_end` is called from outside."""
