# Runs Cordon on real KVM, which GitHub's hosted x86-64 runners have.
name: Hardware

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    container:
      # The package needs at least the glibc that it was built with, so this is the oldest Debian.
      image: debian:12
      # The tests make namespaces and mounts, and need an init that reaps what they kill.
      options: --privileged --init
      # Some tests need a real filesystem, and the container's own is an overlay.
      volumes: [/tmp, /var/tmp]
    env:
      CORDON_BUILD_CACHE: /var/tmp/cordon-build
    steps:
      # Without git, the checkout has no history, from which the tests build the last release.
      - name: Install git and make
        run: |
          apt-get update
          apt-get install -y --no-install-recommends ca-certificates git make zstd
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - uses: actions/cache@v4
        with:
          path: ${{ env.CORDON_BUILD_CACHE }}
          key: build-${{ hashFiles('kernel-config/**', 'images/builtin/**', 'vmm/emulator/*.sh') }}
          restore-keys: build-

      - name: Build the package
        id: package
        run: make package
      - uses: actions/upload-artifact@v4
        with:
          name: package
          path: |
            build/cordon*.deb
            build/cordon*.tar.*
          if-no-files-found: error

      # The tests and the benchmark would fall back to emulation without a word.
      - name: Require KVM
        id: kvm
        run: build/cordon doctor --accel kvm --self-test | tee build/self-test.txt
      - name: Test
        run: make test
      - name: Benchmark
        if: ${{ !cancelled() && steps.kvm.outcome == 'success' }}
        run: make bench | tee build/bench.txt
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() && steps.package.outcome == 'success' }}
        with:
          name: results
          path: |
            build/self-test.txt
            build/bench.txt
            build/bench.json

  # Ubuntu restricts user namespaces, so this also tries the package's AppArmor profile.
  ubuntu:
    needs: test
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: package
      - name: Install the package
        run: |
          sudo apt-get update
          sudo apt-get install -y --no-install-recommends acl ./cordon*.deb
          sudo setfacl -m "user:$USER:rw" /dev/kvm
      - name: Self-test as an ordinary user
        run: |
          echo '```text' >>"$GITHUB_STEP_SUMMARY"
          cordon doctor --accel kvm --self-test 2>&1 | tee -a "$GITHUB_STEP_SUMMARY"
