"""A run over Locust's master and workers. They carry our messages inside theirs."""

# To the master: a worker's version and token, and what it has for the controller.
HELLO, REPORT = "chaos-hello", "chaos-report"
# To a worker: the files of the run, why it can't take part, the controller's words, and the end.
WELCOME, REFUSAL, WORD, END = "chaos-welcome", "chaos-refusal", "chaos-word", "chaos-end"
