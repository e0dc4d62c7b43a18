"""Stands in for a dependency of outlines. The upload with this name is not the original."""
