#!/usr/bin/env bash
# Usage: check_package.sh PYTHON [wheel] [sdist] [git]
# Installs the package from each source into a new environment outside the checkout, and uses it
# there: alone, with each extra, from C++ and C, as an ExecuTorch delegate, and to compile for a GPU.
# PYTHON must have the `package` and `executorch` groups. `git` installs the last commit.
set -euo pipefail

python=$1
shift
checkout=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH

# With the development build's relative paths and compiler name, ccache has most of the objects.
export TMPDIR=$scratch CCACHE_BASEDIR=$scratch CXX=${CXX:-c++}
same_paths=-Cbuild-dir=build

packages_of() { "$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }
borrow() { echo "$1" >"$(packages_of venv/bin/python)/borrowed.pth"; }

# PyTorch and Ray take minutes to install. So the environment borrows from PYTHON just the packages
# that the installed metadata asks for, and one that it fails to ask for is missing.
check_extra() {
  rm -rf lent
  "$python" "$checkout/scripts/lend_packages.py" "$(packages_of venv/bin/python)" lent \
    "fusee[${1#none}]"
  borrow "$scratch/lent"
  (cd files && "$scratch/venv/bin/python" "$checkout/scripts/check_installed.py" "$1")
}

for source in "$@"; do
  echo "Installing from the $source"
  rm -rf dist venv files
  mkdir files
  case $source in
    wheel) # Built from the sdist, so it also shows a file that the sdist lacks.
      "$python" -m build --quiet --outdir dist "$same_paths" "$checkout"
      requirement=$(echo dist/*.whl) ;;
    sdist)
      "$python" -m build --quiet --outdir dist --sdist "$checkout"
      requirement=$(echo dist/*.tar.gz) ;;
    git) requirement=git+file://$checkout ;;
    *) echo "The source must be wheel, sdist or git, not '$source'." >&2; exit 2 ;;
  esac
  "$python" -m venv --without-pip venv
  "$python" -m pip --python venv/bin/python install --quiet "$same_paths" "$requirement"

  everything=$(packages_of "$python")
  borrow "$everything"
  venv/bin/python "$checkout/scripts/check_native.py" "$(venv/bin/fusee --cmake-dir)" files
  for extra in torch none generate ray; do check_extra $extra; done
  borrow "$everything"

  "$python" -m pip --python venv/bin/python install --quiet --no-build-isolation --no-deps \
    --ignore-installed "$checkout/plugins/executorch"
  venv/bin/python "$checkout/scripts/check_delegate.py"

  # A folder beside the development build's gives ccache the same relative paths.
  CCACHE_BASEDIR=$checkout "$python" -m pip --python venv/bin/python install --quiet \
    --no-build-isolation --no-deps -Cbuild-dir="$checkout/build-cuda-wheel" "$checkout/plugins/cuda"
  rm -rf "$checkout/build-cuda-wheel"
  venv/bin/python "$checkout/scripts/check_cuda_plugin.py"
done
