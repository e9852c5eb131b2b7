name: Release

on:
  push:
    tags: ["msd-*-v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install build hatch
      - name: Check and build the tag's package alone
        run: |
          folder=$(python tools/release.py "$GITHUB_REF_NAME")
          hatch run check-packages "${GITHUB_REF_NAME%-v*}"
          python -m build "$folder" --outdir dist
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  publish:
    needs: build
    runs-on: ubuntu-latest
    environment: release
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
