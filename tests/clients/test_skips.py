"""tests/conftest.py lets no test skip in CI."""

import os
import shutil
import subprocess
import sys

import pytest

from support.markdown import ROOT

SKIPPING = {
    "by a mark": "@pytest.mark.skip\ndef test_it(): pass",
    "in the test": "def test_it(): pytest.skip()",
    "in a fixture": "@pytest.fixture\ndef tool(): pytest.skip()\ndef test_it(tool): pass",
    "as expected to fail": "def test_it(): pytest.xfail()",
    "with its file": "pytest.importorskip('not_installed')",
}


@pytest.mark.parametrize("source", SKIPPING.values(), ids=SKIPPING)
def test_a_skip_fails_in_ci_and_nowhere_else(tmp_path, source):
    shutil.copy(ROOT / "tests/conftest.py", tmp_path)
    (tmp_path / "test_skipping.py").write_text(f"import pytest\n{source}\n")
    (tmp_path / "test_passing.py").write_text("def test_it(): pass\n")

    def run(ci):
        variables = os.environ | {"CI": ci, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, env=variables, capture_output=True)

    assert run("").returncode == 0
    in_ci = run("true")
    assert in_ci.returncode != 0
    assert b"CI must run every test" in in_ci.stdout
