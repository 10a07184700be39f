"""The diameter: the largest minimum expected hitting time between two states."""
