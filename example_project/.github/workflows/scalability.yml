# Fails a pull request that scales worse than the commit that it is merged into, and keeps a history of main.
# Copy it into your repository, and set PASCAL_SOURCE.
name: scalability

on:
  pull_request:
  push:
    branches: [main]

env:
  # Where pip gets pytest-pascal: git+https://HOST/PATH@COMMIT, or the address of a wheel.
  # It is written here, since pull requests from forks cannot read a repository's variables.
  PASCAL_SOURCE: ""

permissions:
  contents: read

concurrency:
  group: scalability-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  measure:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # for the other commit, Pascal-Accept trailers and the order of the history
          submodules: recursive
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        # Add what else your tests need. A CMake project is built by its tests.
        run: |
          pip install "pytest-pascal[html] @ ${PASCAL_SOURCE:?set it at the top of this workflow}"
          if [ -f setup.py ] || grep -qsE '^\[(project|build-system)\]' pyproject.toml; then
            pip install --editable .
          fi
      - name: Allow private runs
        # Their fast way needs a user namespace, in which Ubuntu 24.04 lets ordinary users mount nothing.
        # The setting holds for the whole machine, so on a runner of your own it is left to you.
        if: runner.environment == 'github-hosted'
        run: |
          limit=kernel.apparmor_restrict_unprivileged_userns
          if [ "$(sysctl -n "$limit" 2>/dev/null)" = 1 ]; then
            sudo -n sysctl -w "$limit=0" || echo "The limit stays, so private runs take a slower way."
          fi
      - name: Describe the runner
        run: pytest-pascal doctor
      - name: Restore surveys and builds
        uses: actions/cache/restore@v4
        id: builds
        with:
          path: |
            .pascal/cache
            ~/.cache/pytest-pascal
          key: pascal-builds-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: pascal-builds-
      - name: Restore the history of main
        uses: actions/cache/restore@v4
        id: history
        with:
          path: .pascal/store
          key: pascal-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: pascal-history-
      - name: Compare
        if: github.event_name == 'pull_request'
        # HEAD is GitHub's trial merge, so its first parent is the target branch without this pull request.
        # Only the pull request that brings this gate may pass with nothing to compare.
        run: |
          first=()
          git grep -q -e --pascal-against HEAD^1 -- .github/workflows || first=(--pascal-first-run)
          pytest --pascal-only --pascal-rate=0.2 --pascal-against=HEAD^1 "${first[@]}" \
            --pascal-markdown=scalability/summary.md --pascal-html=scalability/report.html
      - name: Record
        if: github.event_name == 'push'
        run: |
          pytest --pascal-only --pascal-rate=0.2 --pascal-save \
            --pascal-markdown=scalability/summary.md --pascal-html=scalability/report.html
      - name: Keep surveys and builds
        if: ${{ !cancelled() && steps.builds.outcome == 'success' }}
        uses: actions/cache/save@v4
        with:
          path: |
            .pascal/cache
            ~/.cache/pytest-pascal
          key: ${{ steps.builds.outputs.cache-primary-key }}
      - name: Keep the history
        if: ${{ !cancelled() && steps.history.outcome == 'success' && github.event_name == 'push' }}
        uses: actions/cache/save@v4
        with:
          path: .pascal/store
          key: ${{ steps.history.outputs.cache-primary-key }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: scalability
          path: scalability/
          overwrite: true

  # A job of its own, so that the code under test never sees a token that can write.
  # A fork's token cannot: its summary is on the run's page, and the blamed line is annotated all the same.
  comment:
    needs: measure
    if: >-
      !cancelled() && github.event_name == 'pull_request'
      && github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    permissions:
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v4
        continue-on-error: true
        with:
          name: scalability
      - name: Comment
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          mark='<!-- pytest-pascal -->'
          issues="repos/$GITHUB_REPOSITORY/issues"
          {
            echo "$mark"
            cat summary.md || echo "## Scalability: the job ended before it measured anything"
            printf '\n[The log and the HTML report](%s)\n' "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID"
          } > comment.md
          ours=".[] | select(.user.login == \"github-actions[bot]\" and (.body | startswith(\"$mark\"))) | .id"
          id=$(gh api --paginate "$issues/$NUMBER/comments" --jq "$ours" | tail -n 1)
          if [ -n "$id" ]; then
            gh api --silent --method PATCH "$issues/comments/$id" --field body=@comment.md
          else
            gh api --silent --method POST "$issues/$NUMBER/comments" --field body=@comment.md
          fi || echo "::notice::This token may not comment. The summary is on the run's page."
