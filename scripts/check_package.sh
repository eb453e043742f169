#!/usr/bin/env bash
# Install a wheel, and then the last commit by its git URL, and run each outside the checkout.
# Dependencies come from .venv.
set -euo pipefail
repo=$(git rev-parse --show-toplevel)
bin=$repo/.venv/bin
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"$bin/python" -m build --outdir dist "$repo" >build.log 2>&1 || { cat build.log; exit 1; }
for source in dist/*.whl "git+file://$repo"; do
    rm -rf site
    "$bin/pip" install --quiet --no-deps --target site "$source"
    test -f site/gnn_limits/py.typed
    PYTHONPATH=site "$bin/python" -c "import gnn_limits, os; assert os.path.samefile(gnn_limits.__path__[0], 'site/gnn_limits')"
    PYTHONPATH=site site/bin/gnn-limits compare --data KarateClub --models gntk,gat-star-ntk
done
