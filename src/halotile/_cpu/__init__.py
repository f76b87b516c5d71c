"""The kernel language, its compiler and the thread pool."""
