"""The operations. Each has an api, a problem, a list of algorithms and a reference."""
