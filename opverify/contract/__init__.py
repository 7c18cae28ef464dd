"""The tests that every target passes, shipped so that the authors of other targets can run them."""
