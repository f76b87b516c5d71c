"""The matrix-vector product."""
