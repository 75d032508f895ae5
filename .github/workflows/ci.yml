name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

# Both jobs run on Debian 12: formatting depends on clang-format's version, and the wheel's reach on
# glibc's. The container is privileged because tests use io_uring, mbind, ptrace and namespaces.
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 240
    container:
      image: debian:12
      options: --init --privileged --shm-size 2g
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git
      - uses: actions/checkout@v4
      - run: .ci/run

  package:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      image: debian:12
      options: --init --privileged
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      # The checkout belongs to the runner's user, and pip clones it as root.
      - run: git config --global --add safe.directory '*'
      - run: ./dev package --check
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: dist/
