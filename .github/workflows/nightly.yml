name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sweep:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        versions: [oldest, newest]
        shard: [1, 2, 3, 4, 5, 6, 7, 8]
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/install
        with:
          versions: ${{ matrix.versions }}
      # Exit status 1 is a verdict, which the report job gives for all shards together.
      - run: >-
          python -m torchlib.testing --mode static dynamic extreme --quiet
          --shard ${{ matrix.shard }}/8 --json shard-${{ matrix.shard }}.json || [ $? = 1 ]
      - uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.versions }}-${{ matrix.shard }}
          path: shard-${{ matrix.shard }}.json
          if-no-files-found: error

  fuzz:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        versions: [oldest, newest]
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/install
        with:
          versions: ${{ matrix.versions }}
      - run: python -m torchlib.testing.fuzzing --seed "$(date +%Y%m%d)00000" --count 20000

  libraries:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: make libraries

  portability:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - run: make portability

  report:
    needs: sweep
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        versions: [oldest, newest]
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/install
        with:
          versions: ${{ matrix.versions }}
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-${{ matrix.versions }}-*
          merge-multiple: true
      - uses: actions/cache/restore@v4
        with:
          path: report/results.json
          key: nightly-${{ matrix.versions }}-${{ github.run_id }}
          restore-keys: nightly-${{ matrix.versions }}-
      - name: Merge the shards and compare with the previous night
        shell: bash
        run: |
          baseline=()
          if [ -f report/results.json ]; then baseline=(--baseline report/results.json); fi
          python -m torchlib.testing --merge shard-{1..8}.json "${baseline[@]}" \
            --report report --fail-on regression --quiet
      - if: ${{ !cancelled() }}
        uses: actions/cache/save@v4
        with:
          path: report/results.json
          key: nightly-${{ matrix.versions }}-${{ github.run_id }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: report-${{ matrix.versions }}
          path: report
