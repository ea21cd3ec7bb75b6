"""A paper's table, as a YAML file describes it."""
