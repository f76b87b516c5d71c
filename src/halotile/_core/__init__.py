"""What every operation shares: arrays in and out, types, plans, the machine, the disk cache."""
