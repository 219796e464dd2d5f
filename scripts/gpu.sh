#!/usr/bin/env bash
# Usage: gpu.sh [build] [cpp] [python] [bench] [-- ARGUMENTS OF bench.gpu]
# Builds Fusee, then tests and measures it on this machine's GPU. By default it runs every stage,
# also those after a test that fails. It needs no network and installs nothing: $PYTHON (python3)
# must have PyTorch, transformers, pytest and nanobind, with CMake and Ninja beside it or on PATH.
set -euo pipefail
cd "$(dirname "$0")/.."

python=$(command -v "${PYTHON:-python3}")
build=$(realpath -m "${BUILD:-build-gpu}")
cores=$(nproc)
stages=()
while [ $# -gt 0 ] && [ "$1" != -- ]; do
  case $1 in
    build | cpp | python | bench) stages+=("$1") ;;
    *) echo "There is no stage '$1': there are build, cpp, python and bench." >&2; exit 2 ;;
  esac
  shift
done
bench_arguments=("${@:2}")
[ ${#stages[@]} -gt 0 ] || stages=(build cpp python bench)

folder() { "$python" -c "import sysconfig; print(sysconfig.get_path('$1'))"; }
has() { "$python" -c "import importlib.util as u, sys; sys.exit(not u.find_spec('$1'))"; }

PATH=$PATH:$(folder scripts)
export PYTHONPATH=$build/python${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
export FUSEE_CUDA_PATH=${FUSEE_CUDA_PATH:-$(folder purelib)} FUSEE_CACHE=${FUSEE_CACHE:-$build/kernels}

has_test_libraries() {
  printf '#include <%s>\n' gtest/gtest.h gmock/gmock.h simde/simde-common.h |
    ${CXX:-c++} -std=c++20 -E -x c++ - >/dev/null 2>&1
}

stage_build() {
  local tests=OFF
  has_test_libraries && tests=ON
  cmake -S . -B "$build" -G Ninja --log-level=WARNING -DFUSEE_PYTHON=ON -DFUSEE_CUDA=ON \
    -DFUSEE_TESTS=$tests -DPython_EXECUTABLE="$python" || return
  cmake --build "$build" -j "$cores" --target all fusee_suite | { grep -v '^\[[0-9]*/' || true; } ||
    return
  # A copy of the package, so that a development build's extension stays as it is.
  rm -rf "$build/python" && mkdir "$build/python"
  tar c -C python --exclude '*.so' fusee | tar x -C "$build/python" || return
  cp "$build"/src/python/_core*.so "$build/python/fusee" || return
  # torch.compile finds its backends in packages' metadata, which pip would have written.
  local metadata=$build/python/fusee-0.dist-info
  mkdir -p "$metadata"
  printf 'Metadata-Version: 2.1\nName: fusee\nVersion: 0\n' >"$metadata/METADATA"
  printf '[torch_dynamo_backends]\nfusee = fusee._dynamo.backend:compile_graph\n' \
    >"$metadata/entry_points.txt"
}

stage_cpp() {
  # GoogleTest's copy of the suite would leave out a GPU that is missing, and pass.
  local status=0
  "$build/fusee_suite" cuda || status=1
  if [ -x "$build/fusee_tests" ]; then
    "$build/fusee_tests" --gtest_brief=1 --gtest_filter='*Cuda*' || status=1
  fi
  return $status
}

stage_python() {
  local options=()
  has xdist && options+=(--numprocesses $(((cores * 3 + 3) / 4)))
  has pytest_timeout && options+=(--timeout 300 --timeout-method thread)
  has markdown_it && options+=(tests/python/docs)
  OMP_NUM_THREADS=2 "$python" -m pytest -q -m gpu --tb=short "${options[@]}" tests/python/cuda
}

stage_bench() { "$python" -m bench.gpu "${bench_arguments[@]}"; }

if [ "${stages[0]}" != build ] && [ ! -d "$build/python" ]; then
  echo "Nothing is built in $build: run the stage 'build' first." >&2
  exit 2
fi

failed=()
for stage in "${stages[@]}"; do
  echo "== $stage (at $SECONDS s)"
  "stage_$stage" || failed+=("$stage")
  [ "${failed[*]}" != build ] || break
done
if [ ${#failed[@]} -gt 0 ]; then
  echo "== failed: ${failed[*]} (at $SECONDS s)"
  exit 1
fi
echo "== passed in $SECONDS s"
