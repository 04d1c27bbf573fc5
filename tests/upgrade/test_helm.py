"""The last release's chart and image, upgraded and rolled back by Helm under traffic."""

import os

import pytest
from cluster import CHART, CommandFailed, Namespace, run, until
from flow import flowing
from release import Release

from support.versions import NEW_VERSION, OLD_VERSION

OLD_IMAGE, NEW_IMAGE = "localhost/moorline:old", "localhost/moorline:dev"
PAUSE = "moorline.dev/pause-reconcile"

pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def release():
    """The last release, installed. Its namespace serves the traffic too."""
    release = Release()
    release.namespace.create()
    try:
        helm(release, "install", os.environ["MOORLINE_OLD_CHART"], "--set=image.tag=old")
        yield release
    finally:
        release.namespace.disconnect()
        release.uninstall()
        run("kubectl", "delete", "--ignore-not-found", f"--filename={CHART / 'crds'}")
        run("kubectl", "delete", f"namespace/{release.namespace.name}")


def helm(release, action, *arguments, wait=True):
    run("helm", action, "moorline", *arguments, f"--namespace={release.namespace.name}", *["--wait"] * wait)


def images(release):
    return sorted(pod["spec"]["containers"][0]["image"] for pod in release.broker.pods())


def await_all_run(release, image):
    until(lambda: images(release) == [image] * 3 and release.is_serving())


def version(release):
    """As the pods say it. The release of version 1 names none."""
    return release.broker.view().get("version", 1)


def await_status(release, expected):
    until(lambda: release.namespace.get(release.broker.name)["status"].get("clusterVersion") == expected)


def test_a_roll_goes_back_from_its_middle_and_under_a_hold_and_then_goes_through(release):
    system = release.namespace
    with flowing(Namespace(system.suffix)) as flow:
        helm(release, "upgrade", str(CHART), "--reset-values", wait=False)
        until(lambda: images(release).count(NEW_IMAGE) >= 2)
        system.kubectl("annotate", release.broker.name, f"{PAUSE}=true")
        system.await_ready(*(f"pod/{name}" for name in release.broker.pod_uids()))
        flow.await_progress()
        assert (images(release), version(release)) == ([NEW_IMAGE, NEW_IMAGE, OLD_IMAGE], OLD_VERSION)
        helm(release, "rollback", "1", wait=False)
        system.kubectl("rollout", "status", "deployment/moorline-operator")
        system.kubectl("annotate", release.broker.name, f"{PAUSE}-")
        await_all_run(release, OLD_IMAGE)
        flow.await_progress()

        hold = f"--set=broker.maxClusterVersion={OLD_VERSION}"
        # The new chart and the hold must not stop the old image.
        helm(release, "upgrade", str(CHART), "--reuse-values", "--no-hooks", hold)
        assert images(release) == [OLD_IMAGE] * 3
        helm(release, "upgrade", str(CHART), "--reset-values", hold)
        await_all_run(release, NEW_IMAGE)
        await_status(release, OLD_VERSION)
        assert [pod["maxVersion"] for pod in release.broker.view()["pods"]] == [OLD_VERSION] * 3
        flow.await_progress()
        helm(release, "rollback", "1")
        await_all_run(release, OLD_IMAGE)
        flow.await_progress()

        helm(release, "upgrade", str(CHART), "--reuse-values", "--set=image.tag=dev")
        assert images(release) == [NEW_IMAGE] * 3
        await_status(release, NEW_VERSION)
        flow.await_progress()

        # Too late: the rollback stops at one pod, the other two serve, and upgrading again mends it.
        helm(release, "rollback", "1", wait=False)
        release.broker.await_pending("RollBlocked", "")
        assert images(release) == [NEW_IMAGE, NEW_IMAGE, OLD_IMAGE]
        flow.await_progress()
        helm(release, "upgrade", str(CHART), "--reset-values", "--set=broker.maxClusterVersion=null")
        await_all_run(release, NEW_IMAGE)


def test_helm_3_waits_out_an_upgrade_that_stalls_and_can_still_roll_it_back(release):
    """The volumes cannot grow, and the timeout leaves time for a whole roll."""
    with flowing(Namespace(release.namespace.suffix)):
        pods = release.broker.pod_uids()
        failing = ["--set=broker.storage.size=20Gi", "--timeout=60s", f"--namespace={release.namespace.name}"]
        with pytest.raises(CommandFailed, match="has been rolled back"):
            run("helm3", "upgrade", "moorline", str(CHART), "--atomic", "--reset-values", *failing)
        await_all_run(release, OLD_IMAGE)
        assert (release.broker.pod_uids(), version(release)) == (pods, OLD_VERSION)


def test_helm_rolls_a_failed_upgrade_back_by_itself(release):
    """The first new pod cannot be scheduled."""
    with flowing(Namespace(release.namespace.suffix)):
        failing = ["--reset-values", "--set=broker.nodeSelector.absent=label", "--timeout=60s"]
        with pytest.raises(CommandFailed, match="has been rolled back"):
            helm(release, "upgrade", str(CHART), "--rollback-on-failure", *failing)
        await_all_run(release, OLD_IMAGE)
        assert version(release) == OLD_VERSION
