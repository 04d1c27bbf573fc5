# Pushing the tag vVERSION publishes that version to this repository's releases and packages.
name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  names:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      contents: read
    outputs:
      version: ${{ steps.names.outputs.version }}
      image: ${{ steps.names.outputs.image }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - id: names
        run: |
          version=$(deploy/package version)
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::the tag is $GITHUB_REF_NAME, but Cargo.toml has version $version"
            exit 1
          fi
          # An image's name has no capitals.
          printf 'version=%s\nimage=%s\n' "$version" "ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_OUTPUT"

  # Each architecture is built on its own kind of machine, so nothing is emulated or cross-compiled.
  build:
    needs: names
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
      TAGGED: ${{ needs.names.outputs.image }}:${{ needs.names.outputs.version }}-${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Build the binaries
        run: |
          RUSTUP_TOOLCHAIN=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          export RUSTUP_TOOLCHAIN
          rustup toolchain install --profile minimal "$RUSTUP_TOOLCHAIN"
          binaries=$(tests/build-static)
          deploy/package binaries "$binaries" "$ARCHITECTURE" dist
          echo "MOORLINE_BINARIES=$binaries" >>"$GITHUB_ENV"
      - name: Build the image, and see that it runs
        env:
          MOORLINE_BUILDER: docker
        run: |
          tests/build-image
          docker run --rm localhost/moorline:dev --version
          docker run --rm --entrypoint moorline-operator localhost/moorline:dev --version
      - name: Push the image
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker tag localhost/moorline:dev "$TAGGED"
          docker push "$TAGGED"
      - uses: actions/upload-artifact@v6
        with:
          name: binaries-${{ matrix.architecture }}
          path: dist
          if-no-files-found: error

  publish:
    needs: [names, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
    env:
      VERSION: ${{ needs.names.outputs.version }}
      IMAGE: ${{ needs.names.outputs.image }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          pattern: binaries-*
          path: dist
          merge-multiple: true
      - name: Package the chart, and take the checksums
        run: |
          deploy/package chart "$IMAGE" dist
          deploy/package checksums dist
      - name: Push the image for both architectures, and the chart
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm push "dist/moorline-$VERSION.tgz" "oci://$IMAGE/charts"
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          options=(--repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes)
          [[ $VERSION != *-* ]] || options+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${options[@]}" dist/*
