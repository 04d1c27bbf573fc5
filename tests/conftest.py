"""In CI a test that skips fails, so that a missing tool or right cannot drop a check unseen."""

import os

import pytest


def failed_if_skipped(report):
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome, report.longrepr = "failed", f"CI must run every test, but this one skipped: {report.longrepr}"
        # pytest counts no failure that has this mark.
        vars(report).pop("wasxfail", None)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return failed_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return failed_if_skipped((yield))
