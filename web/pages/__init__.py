"""The pages, one module a topic. Each route declares its least role with access.needs."""
