"""One package for each format: its reader, its writer and its runtime."""
