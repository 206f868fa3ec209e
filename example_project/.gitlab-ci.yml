# Fails a merge request that scales worse than the commit that it builds on, and keeps a history of the
# default branch. Copy it into your repository, and set PASCAL_SOURCE.
variables:
  # Where pip gets pytest-pascal: git+https://HOST/PATH@COMMIT, or the address of a wheel.
  PASCAL_SOURCE: ""

# The fast way of private runs mounts an overlay in a user namespace, which Docker's default profiles forbid.
# A Docker runner allows it with this line under [runners.docker] in its config.toml, or if it is privileged:
#   security_opt = ["seccomp:unconfined", "apparmor:unconfined"]
# An Ubuntu 24.04 host may also need the sysctl kernel.apparmor_restrict_unprivileged_userns=0. All this weakens
# the runner's isolation. Without it a slower way is used, and `pytest-pascal doctor` says which.
.scalability:
  image: python:3.12 # it has gcc, g++ and git
  timeout: 45m
  variables:
    GIT_DEPTH: "0" # for the other commit, Pascal-Accept trailers and the order of the history
    GIT_SUBMODULE_STRATEGY: recursive
  before_script:
    - |
      if [ -n "${PASCAL_COMMENT_TOKEN:-}" ]; then
        echo "The code under test could read PASCAL_COMMENT_TOKEN. Limit it to the environment pascal-comment."
        exit 1
      fi
    # Add what else your tests need. A CMake project is built by its tests.
    - pip install cmake "pytest-pascal[html] @ ${PASCAL_SOURCE:?set it at the top of this file}"
    - |
      if [ -f setup.py ] || grep -qsE '^\[(project|build-system)\]' pyproject.toml; then
        pip install --editable .
      fi
    - pytest-pascal doctor
    # GitLab caches only what lies in the project, and the other commit is built outside it.
    - |
      mkdir -p ~/.cache/pytest-pascal
      if [ -d .pascal/commits ]; then mv -T .pascal/commits ~/.cache/pytest-pascal/commits; fi
  artifacts:
    when: always
    expose_as: Scalability
    paths: [scalability/]
    reports:
      junit: scalability/junit.xml
      codequality: scalability/code-quality.json

scalability:
  extends: .scalability
  interruptible: true
  cache:
    key: pascal-request-$CI_MERGE_REQUEST_IID
    fallback_keys: [pascal-shared]
    unprotect: true
    paths: &cached [.pascal/cache, .pascal/commits, .pascal/store]
    when: always
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    # The first variable is the trial merge's first parent. Without such a merge, the second is the merge base.
    # Only the merge request that brings this gate may pass with nothing to compare.
    - |
      base=${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}
      first=()
      git grep -q -e --pascal-against "$base" -- '*.yml' || first=(--pascal-first-run)
      pytest --pascal-only --pascal-rate=0.2 --pascal-against="$base" "${first[@]}" \
        --pascal-markdown=scalability/summary.md --pascal-html=scalability/report.html \
        --pascal-code-quality=scalability/code-quality.json --junitxml=scalability/junit.xml
  after_script:
    - if [ -d ~/.cache/pytest-pascal/commits ]; then mv -T ~/.cache/pytest-pascal/commits .pascal/commits; fi

scalability-history:
  extends: .scalability
  resource_group: scalability-history # one at a time, so that no record is lost
  # Unprotected branches cannot read a protected one's cache, so merge requests get a copy. This job never
  # reads that copy, since they could put their own programs and records into it.
  cache:
    - key: pascal-$CI_COMMIT_REF_SLUG
      paths: *cached
      when: always
    - key: pascal-shared
      unprotect: true
      policy: push
      paths: *cached
      when: always
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - |
      pytest --pascal-only --pascal-rate=0.2 --pascal-save \
        --pascal-markdown=scalability/summary.md --pascal-html=scalability/report.html \
        --pascal-code-quality=scalability/code-quality.json --junitxml=scalability/junit.xml

# A job's own token cannot comment. This one comments where PASCAL_COMMENT_TOKEN holds one with the api scope.
# Limit that variable to the environment pascal-comment, so that no job which runs the tested code gets it.
scalability-comment:
  image: python:3.12
  needs: [scalability]
  allow_failure: true
  environment:
    name: pascal-comment
    action: access
  variables:
    GIT_STRATEGY: none
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      when: always
  script:
    - |
      python -I - <<'END'
      import json, os, pathlib, re, sys, urllib.request

      if not os.environ.get("PASCAL_COMMENT_TOKEN"):  # rules cannot rely on an environment's variables
          print("PASCAL_COMMENT_TOKEN is not set, so the summary is only among the artifacts.")
          sys.exit()

      def api(path, method="GET", **fields):
          headers = {"PRIVATE-TOKEN": os.environ["PASCAL_COMMENT_TOKEN"], "Content-Type": "application/json"}
          data = json.dumps(fields).encode() if fields else None
          request = urllib.request.Request(os.environ["CI_API_V4_URL"] + path, data, headers, method=method)
          return json.load(urllib.request.urlopen(request, timeout=60))

      # The tested code could have written the summary: follow no link, and pass on no quick action.
      mark, summary = "<!-- pytest-pascal -->", pathlib.Path.cwd() / "scalability/summary.md"
      is_file = summary.is_file() and summary.resolve() == summary
      text = summary.read_text() if is_file else "## Scalability: the job ended before it measured anything"
      text = re.sub(r"(?m)^/", "&#47;", text)
      body = f"{mark}\n{text}\n[The log and the HTML report]({os.environ['CI_PIPELINE_URL']})"
      notes = "/projects/{CI_MERGE_REQUEST_PROJECT_ID}/merge_requests/{CI_MERGE_REQUEST_IID}/notes".format_map(os.environ)
      me, earliest = api("/user")["id"], api(f"{notes}?sort=asc&per_page=100")
      ours = [note["id"] for note in earliest if note["author"]["id"] == me and note["body"].startswith(mark)]
      api(f"{notes}/{ours[0]}" if ours else notes, "PUT" if ours else "POST", body=body)
      END
