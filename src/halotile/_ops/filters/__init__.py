"""Filters over one to three axes: correlation, convolution and blurs."""
