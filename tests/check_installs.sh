#!/usr/bin/env bash
# Installs the wheel in dist/, an sdist and this checkout's git URL into a clean environment, one at a
# time, and runs the demonstration outside the checkout. The git URL gives the last commit.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$checkout/build/tools/bin/python" -m build --sdist --outdir . "$checkout"
wheel=$(ls -t "$checkout"/dist/*manylinux*.whl | head -1)
"$checkout/build/tools/bin/python" -m venv clean
for source in "$wheel" ./*.tar.gz "git+file://$checkout"; do
  echo "== $source"
  if [[ $source == *.whl ]]; then
    CXX=false CUDACXX=false clean/bin/pip install --quiet "$source"
  else
    clean/bin/pip install --quiet "$source"
  fi
  clean/bin/python -c "import _fastlinalg_cpu, _fastlinalg_cuda"
  clean/bin/python -m torch_fastlinalg
  clean/bin/pip uninstall --quiet --yes torch_fastlinalg
done
