"""Plain types and tables that every layer shares."""
