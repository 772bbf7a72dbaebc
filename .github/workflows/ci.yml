name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.100"

jobs:
  test:
    runs-on: ${{ matrix.runner }}
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: bash .ci/run

  binary:
    if: github.ref_type == 'tag'
    needs: test
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        target:
          - x86_64-unknown-linux-gnu
          - x86_64-unknown-linux-musl
          - aarch64-unknown-linux-gnu
          - aarch64-unknown-linux-musl
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - uses: mlugg/setup-zig@v2
        with:
          version: 0.15.2
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"
      - run: npm ci --ignore-scripts
      - run: npx napi build --platform --release --no-js --cross-compile --target "$TARGET" -- --locked --workspace
      - run: cp "target/$TARGET/release/pi-retry-control" "executable-$TARGET"
      - uses: actions/upload-artifact@v7
        with:
          name: binary-${{ matrix.target }}
          path: |
            *.node
            executable-*
          if-no-files-found: error

  # One tarball for each platform. It has that platform's executable and all four addons, so its
  # library works on every platform. It is tested on its own processor and C library.
  package:
    needs: binary
    runs-on: ${{ matrix.runner }}
    strategy:
      matrix:
        include:
          - platform: x64-gnu
            target: x86_64-unknown-linux-gnu
            runner: ubuntu-24.04
            image: node:26-bookworm-slim
          - platform: x64-musl
            target: x86_64-unknown-linux-musl
            runner: ubuntu-24.04
            image: node:26-alpine
          - platform: arm64-gnu
            target: aarch64-unknown-linux-gnu
            runner: ubuntu-24.04-arm
            image: node:26-bookworm-slim
          - platform: arm64-musl
            target: aarch64-unknown-linux-musl
            runner: ubuntu-24.04-arm
            image: node:26-alpine
    env:
      IMAGE: ${{ matrix.image }}
      PLATFORM: ${{ matrix.platform }}
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - run: npm ci --ignore-scripts
      - run: npx tsc -p js
      - uses: actions/download-artifact@v8
        with:
          pattern: binary-*
          merge-multiple: true
      - name: Pack the tarball
        run: |
          install "executable-$TARGET" pi-retry-control
          tarball=$(npm pack --ignore-scripts --silent)
          test "$(tar -tf "$tarball" | grep -c '\.node$')" = 4
          mv "$tarball" "${tarball%.tgz}-linux-$PLATFORM.tgz"
      # Actions cannot run inside an Alpine container on arm64, so only this step does.
      - name: Install the tarball, and launch a seat with the library and with the command
        run: |
          docker run --rm --interactive --env PLATFORM --volume "$PWD:/source:ro" --workdir /app "$IMAGE" sh -e <<'END'
          echo '{ "type": "module" }' > package.json
          npm install /source/*.tgz
          cp /source/scripts/smoke.js .
          node smoke.js "$PLATFORM"
          node_modules/.bin/pi-retry-control run --pi /bin/true
          END
      - uses: actions/upload-artifact@v7
        with:
          name: package-${{ matrix.platform }}
          path: "*.tgz"
          if-no-files-found: error
