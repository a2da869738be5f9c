"""The command's process exits as soon as the command has returned."""

import os
import subprocess
import sys

SCRIPT = """
import atexit, threading
from sbml_estimate import cli

def run_command():
    threading.Thread(target=threading.Event().wait).start()
    atexit.register(print, "handler")
    print("output")
    return 3

cli.main = run_command
cli.run_program()
"""


def test_exit_keeps_status_output_and_handlers_and_waits_for_no_thread():
    environment = {**os.environ, "PYTHONUNBUFFERED": ""}
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, env=environment, timeout=60)
    assert (process.returncode, process.stdout.split()) == (3, [b"output", b"handler"])
