"""The worker in examples/agent-sdk, against a scripted model."""

import re
import sys
import unittest
from pathlib import Path

from model import Model
from project import CANARY, CHECK, FILES, Project

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "agent-sdk"
FIX = ("edit", {"path": "src/calc.py", "old": "0", "new": "a + b"})
TEST = ("run", {"command": CHECK})
DRAFT = ("handoff", {})


def fill_in(draft):
    return re.sub(r"<[^>\n]*>", "none", draft)


class Example(unittest.TestCase):
    def setUp(self):
        self.project = Project(self)

    def work(self, model, exits=0):
        self.project.env |= {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "unused"}
        words = [sys.executable, EXAMPLE / "worker.py", EXAMPLE / "task.md", "--model", "scripted"]
        return self.project.run(*words, exits=exits)

    def test_only_work_inside_the_grant_lands(self):
        strays = [
            ("run", {"command": "cat .env"}),
            ("write", {"path": "tests/test_calc.py", "content": ""}),
        ]
        model = Model(self, [*strays, FIX, TEST, DRAFT], fill_in)
        printed = self.work(model)

        self.assertEqual(model.offered, ["run", "read", "grep", "glob", "write", "edit", "revert", "handoff"])
        for result, expected in zip(
            model.results, ["rule secret", "rule surface", "landed", "exit code 0", "status"], strict=True
        ):
            self.assertIn(expected, result)
        self.assertNotIn(CANARY, "".join(model.results))
        self.assertIn("supports this handoff", printed)
        self.assertEqual(self.project.run("git", "status", "--porcelain"), " M src/calc.py\n")
        self.project.run("portero", "undo")
        self.assertEqual(self.project.read("src/calc.py"), FILES["src/calc.py"])

    def test_a_false_claim_fails_the_run(self):
        def claim_success(draft):
            return re.sub(r"status: .*", "status: completed", fill_in(draft), count=1)

        printed = self.work(Model(self, [TEST, DRAFT], claim_success), exits=1)
        self.assertIn("does not support this handoff", printed)
