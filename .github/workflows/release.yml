name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions: {}

concurrency: release-${{ github.ref }}

defaults:
  run:
    shell: bash

jobs:
  version:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      contents: read
    outputs:
      version: ${{ steps.names.outputs.version }}
      image: ${{ steps.names.outputs.image }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check the tag against the version
        id: names
        run: |
          version=$(sed -n '/^\[workspace.package\]/,/^$/s/^version = "\(.*\)"/\1/p' Cargo.toml)
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::The tag is $GITHUB_REF_NAME, and Cargo.toml has the version $version"
            exit 1
          fi
          if ! awk -v version="$version" '$1 == "##" && $2 == version && !/unreleased/' CHANGELOG.md | grep .; then
            echo "::error::CHANGELOG.md has no heading for $version, or calls it unreleased"
            exit 1
          fi
          # A registry takes only lower case.
          printf '%s\n' "version=$version" "image=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_OUTPUT"

  ci:
    permissions:
      contents: read
    uses: ./.github/workflows/ci.yml

  binary:
    needs: [version, ci]
    strategy:
      matrix:
        # A binary runs on the glibc that built it and on later ones. These images have 2.28, and the
        # C compiler that SQLite, ring and aws-lc-sys need.
        include:
          - runner: ubuntu-24.04
            container: quay.io/pypa/manylinux_2_28_x86_64
          - runner: ubuntu-24.04-arm
            container: quay.io/pypa/manylinux_2_28_aarch64
          - runner: macos-latest
            container: ""
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    # CI does not build on macOS, so a failure there must not hold up a release.
    continue-on-error: ${{ startsWith(matrix.runner, 'macos') }}
    timeout-minutes: 60
    permissions:
      contents: read
    env:
      # The version that CI tests.
      RUSTUP_TOOLCHAIN: "1.95"
      CARGO_PROFILE_RELEASE_STRIP: debuginfo
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install Rust
        run: |
          if ! command -v rustup; then
            curl --proto '=https' --fail --silent --show-error https://sh.rustup.rs |
              sh -s -- -y --default-toolchain none
            echo "$HOME/.cargo/bin" >>"$GITHUB_PATH"
            PATH=$HOME/.cargo/bin:$PATH
          fi
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo build --release --locked --package taskbell-server
      - name: Package the command, and run it from the archive
        run: |
          scripts/package target/release/taskbell dist
          tar -xzf dist/*.tar.gz -C "$RUNNER_TEMP"
          cd "$RUNNER_TEMP"/taskbell-*/
          export TASKBELL_DATABASE_URL=sqlite://check.db
          ./taskbell migrate
          echo '@daily true' | ./taskbell import crontab --zone Asia/Shanghai --paused
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ matrix.runner }}
          path: dist/*.tar.gz
          if-no-files-found: error

  # Each architecture has its own runner, since an emulated build takes hours.
  image:
    needs: [version, binary]
    strategy:
      matrix:
        include:
          - runner: ubuntu-24.04
            architecture: amd64
          - runner: ubuntu-24.04-arm
            architecture: arm64
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    env:
      VERSION: ${{ needs.version.outputs.version }}
      TAG: ${{ needs.version.outputs.image }}:${{ needs.version.outputs.version }}-${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build the image, and run it
        run: |
          docker build --target taskbell --tag "$TAG" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --label "org.opencontainers.image.version=$VERSION" \
            --label "org.opencontainers.image.licenses=MIT OR Apache-2.0" .
          [[ $(docker run --rm "$TAG" --version) == "taskbell $VERSION" ]]
      - name: Push it
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$TAG"

  manifest:
    needs: [version, image]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      packages: write
    steps:
      - name: Give both images one tag
        env:
          VERSION: ${{ needs.version.outputs.version }}
          IMAGE: ${{ needs.version.outputs.image }}
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          tags=(--tag "$IMAGE:$VERSION")
          [[ $VERSION == *-* ]] || tags+=(--tag "$IMAGE:latest")
          docker buildx imagetools create "${tags[@]}" "$IMAGE:$VERSION"-{amd64,arm64}

  release:
    needs: [version, binary, manifest]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    env:
      VERSION: ${{ needs.version.outputs.version }}
      IMAGE: ${{ needs.version.outputs.image }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          pattern: binary-*
          path: dist
          merge-multiple: true
      - name: Write the checksums and the notes
        run: |
          (cd dist && sha256sum taskbell-*.tar.gz >SHA256SUMS)
          echo "The image is \`$IMAGE:$VERSION\`." >notes.md
          # A release's page cannot follow the changelog's relative links.
          awk -v version="$VERSION" '$1 == "##" { inside = $2 == version; next } inside' CHANGELOG.md |
            sed -E "s|\]\(([A-Za-z][^:)]*)\)|]($GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/\1)|g" >>notes.md
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          flags=(--verify-tag --title "Taskbell $VERSION" --notes-file notes.md)
          [[ $VERSION != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" dist/*
