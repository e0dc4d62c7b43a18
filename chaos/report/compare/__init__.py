"""Sets one run against another. docs/reports.md gives the method."""
