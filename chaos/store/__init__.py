"""What a run keeps on disk, and how older formats are read."""
