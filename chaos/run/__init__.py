"""The controller: it runs a soak from the server's start to the verdict."""
