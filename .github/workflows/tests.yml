# Every push runs all the tests. Each night, the simulation tries new seeds and the fuzzers new input.
name: Tests

on:
  push:
    branches: ["**"]
  pull_request:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  tests:
    if: github.event_name == 'push' || github.event_name == 'pull_request'
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      # The Kubernetes node and the network namespaces need root.
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" .ci/run

  seeds:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      # Each run has a range of its own. The log names the seeds that fail, and tests/simulate SEED replays one.
      - run: |
          first=$((GITHUB_RUN_NUMBER * 1000000))
          tests/simulate "$first..$((first + 1000000))" 3600 | grep -v ', passed$'

  fuzz:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    strategy:
      fail-fast: false
      matrix:
        target: [frames, engine, selectors, recovery]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: cargo install --locked cargo-fuzz
      - env:
          TARGET: ${{ matrix.target }}
        run: cargo fuzz run --sanitizer none "$TARGET" -- -max_total_time=1800
      - if: failure()
        uses: actions/upload-artifact@v6
        with:
          name: fuzz-${{ matrix.target }}
          path: fuzz/artifacts
