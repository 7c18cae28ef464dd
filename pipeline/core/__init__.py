"""What every folder builds on: errors, limits, settings, tensors and the codec."""
