"""Monitors look at the server and record what they see. They judge nothing."""
