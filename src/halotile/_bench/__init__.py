"""One benchmark runner, and the suites that it runs."""
