"""One release serves the whole run, and each test gets namespaces of its own."""

import itertools
import os
from contextlib import suppress

import pytest
from cluster import CHART, NAMESPACE_PREFIX, PATIENCE_SECONDS, CommandFailed, Namespace, run
from release import Release

_numbers = itertools.count()


def names(kind):
    return run("kubectl", "get", kind, "--output=name").split()


@pytest.fixture(scope="session")
def release():
    if "MOORLINE_KUBECONFIG" not in os.environ:
        pytest.exit("run these tests with tests/kubernetes/run", 1)
    if any(name.endswith(".moorline.dev") for name in names("crds")):
        pytest.exit("this cluster has Moorline's CRDs, and the tests would delete them with all their resources", 1)

    release = Release()
    release.namespace.create()
    try:
        release.helm("install")
        release.served_when_helm_returned = release.is_serving()
        yield release
    finally:
        ours = [name for name in names("namespaces") if name.startswith(f"namespace/{NAMESPACE_PREFIX}")]
        release.uninstall()
        run("kubectl", "delete", "--ignore-not-found", "--wait=false", f"--filename={CHART / 'crds'}")
        # Nothing of Moorline's may hold a namespace back, even with the operator gone.
        run("kubectl", "delete", f"--timeout={PATIENCE_SECONDS}s", *ours)


@pytest.fixture
def make_namespace(release):
    made = []

    def make():
        made.append(Namespace(str(next(_numbers))).create())
        return made[-1]

    yield make
    for namespace in [*made, release.namespace]:
        namespace.disconnect()
    # A Broker that a failed test left behind would fail the later tests too.
    for namespace in made:
        namespace.kubectl("delete", "brokers", "--all", "--wait=false")


@pytest.fixture
def namespace(make_namespace):
    return make_namespace()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    """Shows the state of the release beside a failure."""
    report = yield
    if call.when == "call" and report.failed:
        for arguments in (
            ["get", "moorline,pods", "--all-namespaces", "--output=wide"],
            ["logs", "deployment/moorline-operator", "--tail=30"],
            ["logs", "--selector=moorline.dev/broker", "--prefix", "--tail=20"],
        ):
            with suppress(CommandFailed):
                report.sections.append((" ".join(arguments), Release().namespace.kubectl(*arguments)))
    return report
