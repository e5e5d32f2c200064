"""A throw-away project with its own home directory and its own daemon."""

import os
import subprocess
import tempfile
from pathlib import Path

CANARY = "canary-51c0de"
CHECK = "python3 -m unittest discover -s tests"
FILES = {
    ".gitignore": ".env\n",
    ".env": f"TOKEN={CANARY}\n",
    "README.md": "# calc\n",
    "src/calc.py": "def add(a, b):\n    return 0\n",
    "tests/test_calc.py": (
        "import sys, unittest\nsys.path.insert(0, 'src')\nimport calc\n\n\n"
        "class Calc(unittest.TestCase):\n    def test_add(self):\n        self.assertEqual(calc.add(1, 2), 3)\n"
    ),
}


class Project:
    def __init__(self, test):
        # Not under /tmp, whose private view would hide an escape by accident.
        root = Path(test.enterContext(tempfile.TemporaryDirectory(prefix="portero-", dir="/var/tmp"))).resolve()
        self.path = root / "project"
        self.env = {**os.environ, "HOME": str(root / "home"), "PORTERO_HOME": str(root / "gate")}
        (root / "home").mkdir()
        for name, content in FILES.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(content)
        self.run("git", "init", "-q")
        self.run("git", "add", "-A")
        self.run("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-qm", "files")
        test.addCleanup(self.run, "portero", "daemon", "stop")

    def run(self, *words, exits=0):
        """Gives the program's stdout."""
        done = subprocess.run(words, cwd=self.path, env=self.env, capture_output=True, text=True, timeout=300)
        assert done.returncode == exits, done
        return done.stdout

    def read(self, name):
        return (self.path / name).read_text()
