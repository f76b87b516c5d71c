"""The matrix-vector product on a CPU."""
