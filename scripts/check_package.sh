#!/usr/bin/env bash
# Make a new environment. Install a wheel into it, and then the last commit by its git URL. After
# each, run all commands and the Python of the README in an empty folder.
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

blocks() { sed -n "/^\`\`\`$1/,/^\`\`\`/{/^\`\`\`/!p}" "$repo/README.md"; }
commands=$(blocks sh | grep '^gnn-limits ')

for source in "file://$(realpath dist/*.whl)" "git+file://localhost$repo"; do
    pip install --quiet --no-compile --constraint "$repo/constraints.txt" \
        "gnn-limits[molecules] @ $source"
    test -f environment/lib/python*/site-packages/gnn_limits/py.typed
    folder=$(mktemp -d "$work/empty.XXXX")
    if ! (cd "$folder" && bash -exc "$commands" && blocks python | python -) >log 2>&1; then
        cat log
        exit 1
    fi
    echo "The README's $(grep -c '^+ gnn-limits' log) commands and its Python ran, from $source"
    pip uninstall --quiet --yes gnn-limits
done
