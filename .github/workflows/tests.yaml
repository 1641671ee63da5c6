name: tests
on:
  push: {branches: [main]}
  pull_request:
permissions: {contents: read}
jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {os: ubuntu-latest, python: "3.11", tests: tests}
          - {os: ubuntu-latest, python: "3.13", tests: tests}
          - {os: ubuntu-24.04-arm, python: "3.13", tests: tests}
          - {os: macos-latest, python: "3.13", tests: tests}
          - {os: macos-15-intel, python: "3.13", tests: tests}
          # The other tests take POSIX paths, links and signals for granted.
          - os: windows-latest
            python: "3.13"
            tests: tests/test_platforms.py tests/engine tests/layers tests/parallel tests/storage
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      # JAX, which `dev` brings, has no wheel for Intel Macs.
      - run: pip install --prefer-binary --no-compile -e ".[${{ runner.os == 'Linux' && 'dev' || 'test' }}]"
      - run: ruff check . && ruff format --check . && mypy && lint-imports
        if: matrix.python == '3.11'
      - run: pytest -n auto -m "not (slow or pretrained)" ${{ matrix.tests }}
