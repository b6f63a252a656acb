import subprocess
import sys
from pathlib import Path


def test_the_rules_of_a_second_device_hold():
    """Registering the device cannot be undone, so these checks get their own process."""
    checks = Path(__file__).with_name("on_second_device.py")
    command = [sys.executable, "-m", "pytest", "--numprocesses", "0", "--quiet", checks]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout
