"""Files that a user has converted: what each format says of its precision and its inputs."""
