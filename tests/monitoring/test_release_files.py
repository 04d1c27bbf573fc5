"""The files of a release, made as its workflow makes them and used away from the checkout."""

import re

import pytest
import yaml

from support.tooling import CHART, EVERYTHING, ROOT, Failed, run, template

PACKAGE = ROOT / "deploy" / "package"
IMAGE = "registry.example:5000/team/moorline"


@pytest.fixture(scope="module")
def version():
    return run(PACKAGE, "version").strip()


def test_the_chart_has_the_version_of_the_programs(version):
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == version


def test_the_packaged_chart_is_whole_and_names_the_released_image(version, tmp_path):
    run(PACKAGE, "chart", IMAGE, "out", folder=tmp_path)
    package = tmp_path / "out" / f"moorline-{version}.tgz"
    assert "0 chart(s) failed" in run("helm", "lint", "--strict", package)
    rendered = template("--include-crds", *EVERYTHING, chart=package)
    assert rendered == template("--include-crds", *EVERYTHING, f"--set=image.repository={IMAGE},image.tag={version}")
    assert len(re.findall("^kind: CustomResourceDefinition$", rendered, re.MULTILINE)) == 6


@pytest.mark.parametrize("image", ["ghcr.io/Team/moorline", "moorline:1", "a|b"])
def test_a_chart_is_not_packaged_for_an_image_that_cannot_be(image, tmp_path):
    with pytest.raises(Failed, match="not an image's name"):
        run(PACKAGE, "chart", image, tmp_path)


def test_an_archive_has_both_programs_the_plugins_name_and_a_checksum(version, tmp_path):
    # Compressing the real ones takes long, and shows no more.
    for program in ("moorline", "moorline-operator"):
        (tmp_path / program).write_text(f"#!/bin/sh\necho {program}\n")
    run(PACKAGE, "binaries", ".", "arm64", "out", folder=tmp_path)
    run(PACKAGE, "checksums", "out", folder=tmp_path)
    name, out = f"moorline-{version}-linux-arm64", tmp_path / "out"
    assert run("sha256sum", "--check", "SHA256SUMS", folder=out).startswith(f"{name}.tar.gz: ")
    run("tar", "-xf", f"{name}.tar.gz", folder=out)
    said = [run(out / name / program) for program in ("moorline", "kubectl-moorline", "moorline-operator")]
    assert said == ["moorline\n", "moorline\n", "moorline-operator\n"]

    notices = (out / name / "THIRD-PARTY-NOTICES").read_text()
    for work in ("glibc", "Rust's standard library", "ring", "tikv-jemalloc-sys", "openraft", "object_store", "kube"):
        assert re.search(rf"^{work} \d", notices, re.MULTILINE), work
    assert "GNU LESSER GENERAL PUBLIC LICENSE" in notices
    assert "Jason Evans" in notices, "jemalloc's own notice is in a folder of its crate"
    assert not re.search(r"^(proptest|serde_derive) \d", notices, re.MULTILINE)
