name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with: { go-version: "1.27", cache: false }
      - uses: actions/setup-java@v4
        with: { distribution: temurin, java-version: "25" }
      - uses: stCarolas/setup-maven@v5
        with: { maven-version: "3.10.3" }
      - uses: actions/setup-node@v4
        with: { node-version: "26" }
      - uses: actions/setup-python@v5
        with: { python-version-file: .python-version }
      - run: rustup toolchain install 1.100 --profile minimal && rustup default 1.100
      # Tests that may not make namespaces are skipped.
      - run: sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
