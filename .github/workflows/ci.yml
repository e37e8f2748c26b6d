name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  ci:
    runs-on: ubuntu-latest
    container: debian:12
    timeout-minutes: 90
    env:
      XDG_CACHE_HOME: /var/cache
    steps:
      # Without git, the checkout would be an archive, in which .ci/run could not list the files.
      - run: |
          apt-get update -q
          apt-get install -y -q --no-install-recommends ca-certificates git zstd
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: |
            /var/cache/kiln/ccache
            /var/cache/kiln/tidy
          key: kiln-${{ github.sha }}
          restore-keys: kiln-
      - run: .ci/run
