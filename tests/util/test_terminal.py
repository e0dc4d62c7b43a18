import subprocess
import sys

PROGRAM = """
import signal, sys
from chaos.util.terminal import survive_hangup
survive_hangup()
print("é")
sys.stdin.read()
signal.raise_signal(signal.SIGHUP)
print("nobody reads this")
sys.exit(7)
"""


def test_output_that_is_ascii_or_gone_stops_nothing(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    argv = [sys.executable, "-c", PROGRAM]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"\\xe9\n"
        process.stdout.close()
        process.stdin.close()
        assert process.wait(60) == 7


def test_no_secret_or_ci_command_is_printed_even_in_a_traceback():
    program = (
        "from chaos.util import terminal, text\n"
        "terminal.survive_hangup()\n"
        "terminal.hide_secrets(text.Redactor(['sesame']))\n"
        "raise ValueError('SESAME\\n::ERROR::'.lower())"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stderr.endswith("ValueError: [redacted]\n\\u003a:error::\n")
