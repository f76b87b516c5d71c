"""Group norm with its activation, on a GPU. Only the PyTorch adapter calls it."""
