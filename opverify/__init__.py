"""Does a TensorFlow op or model compute the same on another runtime?"""
