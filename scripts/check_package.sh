#!/usr/bin/env bash
# Make a new environment. Install a wheel into it, and then the last commit by its git URL. After
# each, run the README's commands and Python in an empty folder, and after the first those of
# docs/commands.md too.
set -euo pipefail
repo=$(git rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset GNN_LIMITS_DATA PYTHONPATH
export NUMBA_CACHE_DIR=$work/compiled
export OMP_NUM_THREADS=1 # the other checks run beside this one

"${PYTHON:-python3}" -m venv environment
source environment/bin/activate
pip wheel --quiet --no-deps --wheel-dir dist "$repo"

blocks() { sed -n "/^\`\`\`$1/,/^\`\`\`/{/^\`\`\`/!p}" "${@:2}"; }
pages=("$repo/README.md" "$repo/docs/commands.md")

for source in "file://$(realpath dist/*.whl)" "git+file://localhost$repo"; do
    pip install --quiet --no-compile --constraint "$repo/constraints.txt" \
        "gnn-limits[molecules] @ $source"
    test -f environment/lib/python*/site-packages/gnn_limits/py.typed
    folder=$(mktemp -d "$work/empty.XXXX")
    commands=$(blocks sh "${pages[@]}" | sed -n 's/ *#.*//; /^gnn-limits /p' | awk '!seen[$0]++')
    python=$(blocks python "${pages[@]}")
    if ! (cd "$folder" && bash -exc "$commands" && python -c "$python") >log 2>&1; then
        cat log
        exit 1
    fi
    echo "$(grep -c '^+ gnn-limits' log) commands and the README's Python ran, from $source"
    pip uninstall --quiet --yes gnn-limits
    pages=("$repo/README.md")
done
