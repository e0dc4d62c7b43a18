"""Pure folds from events to what is known of a server, and from requests to outcomes."""
