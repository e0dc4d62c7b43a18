"""What the probe and the tester agree on."""

DIRECTORY_VARIABLE = "CHAOS_PROBE_DIR"
# In the message of every exception and cancellation that the probe causes.
MARK = "injected by the vllm-chaos probe"
LONGEST_LINE = 65_536
# Leaves room for a socket's name within the 104 bytes that every system allows.
LONGEST_DIRECTORY = 70
