"""The statistics behind the check for leaks and drift."""
