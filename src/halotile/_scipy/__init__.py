"""SciPy's filters, with its arguments and its arithmetic, on halotile's engine."""
