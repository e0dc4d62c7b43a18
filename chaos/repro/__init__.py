"""From a bundle to a reproducer: `replay` and `shrink`."""
