name: CI

on:
  push:
    branches: [main]
  pull_request:
  # Advisories arrive without commits.
  schedule:
    - cron: "23 5 * * 1"
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # Root on Debian, which the lab fetches its programs from. It makes namespaces, cgroups and
    # overlay mounts, and the last cannot lie on the container's own overlay.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init --cgroupns=host --volume /tmp
    env:
      CARGO_INCREMENTAL: "0"
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: rustup component add clippy rustfmt
      - run: cargo xtask test

  dependencies:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: cargo install --locked cargo-deny@0.19.0
      - run: cargo deny --locked check advisories bans licenses sources

  install:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          # Cargo cannot fetch from a shallow clone.
          fetch-depth: 0
      - name: Install from a path and from a git URL
        run: |
          export CARGO_TARGET_DIR=$RUNNER_TEMP/target
          for program in controller node; do
            cargo install --locked --debug --root "$RUNNER_TEMP/path" --path "crates/$program"
            cargo install --locked --debug --root "$RUNNER_TEMP/git" --git "file://$PWD" "efs-csi-$program"
            "$RUNNER_TEMP/path/bin/efs-csi-$program" --version
            "$RUNNER_TEMP/git/bin/efs-csi-$program" --version
          done
