"""`--server`: a lab as the command line sees it."""
