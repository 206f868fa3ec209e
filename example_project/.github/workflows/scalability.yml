# Fails a pull request that scales worse than its base. Both are measured in this one job.
name: scalability
on: pull_request
permissions:
  contents: read
jobs:
  scalability:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install pytest-pascal
        # Set this repository variable to where you install it from: git+https://... or a wheel's URL.
        run: pip install "pytest-pascal[html] @ $SOURCE"
        env:
          SOURCE: ${{ vars.PYTEST_PASCAL_SOURCE }}
      - name: Compare with the base
        # On the pull request that adds the first kernel there is nothing to compare: add --pascal-first-run.
        run: >
          pytest --pascal-only --pascal-rate=0.2 --pascal-against="$BASE"
          --pascal-markdown=scalability.md --pascal-html=scalability.html --junitxml=scalability.xml
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: scalability
          path: scalability.*
