#!/usr/bin/env bash
# Installs a wheel, an sdist and this checkout's git URL into a clean environment, one at a time, and
# runs the demonstration outside the checkout. The git URL gives the last commit.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

python3 -m venv builder
builder/bin/pip install --quiet build
builder/bin/python -m build --outdir dist "$checkout"

python3 -m venv clean
for source in dist/*.whl dist/*.tar.gz "git+file://$checkout"; do
  echo "== $source"
  clean/bin/pip install --quiet "$source"
  clean/bin/python -c "import _fastlinalg_cuda"
  clean/bin/python -m torch_fastlinalg
  clean/bin/pip uninstall --quiet --yes torch_fastlinalg
done
