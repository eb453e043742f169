name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run
        env:
          # Set this variable of the repository to PyTorch's CPU index, to skip the CUDA libraries.
          PIP_EXTRA_INDEX_URL: ${{ vars.TORCH_INDEX_URL }}
