"""`halotile bench cuda`: suites that are timed on a GPU, and counters from the emulator."""
