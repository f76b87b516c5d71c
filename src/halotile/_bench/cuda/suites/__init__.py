"""One module for each suite, with a `SUITE`. `suite.names` finds them."""
