"""The server under test: launching it, attaching to it and finding its processes."""
