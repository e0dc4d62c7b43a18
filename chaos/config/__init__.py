"""From scenario files and options to validated settings, before anything starts."""
