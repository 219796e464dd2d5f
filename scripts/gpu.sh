#!/usr/bin/env bash
# Usage: gpu.sh [build] [cpp] [python] [workloads] [bench] [-- ARGUMENTS OF bench.gpu]
# Builds Fusee, then tests and measures it on this machine's GPU. By default it runs every stage,
# also those after a test that fails. It needs no network and installs nothing: $PYTHON (python3)
# must have PyTorch, transformers, pytest and nanobind, with CMake and Ninja beside it or on PATH.
#   RESULTS  the folder that each stage writes to as it goes (build-gpu/results)
#   LIMIT    the seconds after which a stage is interrupted (465), or 0 for no limit. A run of every
#            stage lets the build finish. A build that was interrupted goes on where it stopped.
set -euo pipefail
cd "$(dirname "$0")/.."

python=$(command -v "${PYTHON:-python3}")
build=$(realpath -m "${BUILD:-build-gpu}")
results=$(realpath -m "${RESULTS:-$build/results}")
cores=$(nproc)
workers=$(((cores * 3 + 3) / 4))
limit=${LIMIT:-465}
build_limit=$limit
all_stages=(build cpp python workloads bench)
stages=()
while [ $# -gt 0 ] && [ "$1" != -- ]; do
  if [[ " ${all_stages[*]} " != *" $1 "* ]]; then
    echo "There is no stage '$1'. The stages are: ${all_stages[*]}." >&2
    exit 2
  fi
  stages+=("$1")
  shift
done
bench_arguments=("${@:2}")
if [ ${#stages[@]} -eq 0 ]; then
  stages=("${all_stages[@]}")
  build_limit=0
fi

folder() { "$python" -c "import sysconfig; print(sysconfig.get_path('$1'))"; }
has() { "$python" -c "import importlib.util as u, sys; sys.exit(not u.find_spec('$1'))"; }

PATH=$PATH:$(folder scripts)
export PYTHONPATH=$build/python${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
export FUSEE_CUDA_PATH=${FUSEE_CUDA_PATH:-$(folder purelib)} FUSEE_CACHE=${FUSEE_CACHE:-$build/kernels}

# Interrupts the command at the stage's deadline, so that it can still print its summary.
in_time() {
  local left=$((deadline == 0 ? 0 : deadline > SECONDS ? deadline - SECONDS : 1))
  timeout --foreground --signal INT --kill-after 10 --verbose $left "$@"
}

has_test_libraries() {
  printf '#include <%s>\n' gtest/gtest.h gmock/gmock.h simde/simde-common.h |
    ${CXX:-c++} -std=c++20 -E -x c++ - >/dev/null 2>&1
}

stage_build() {
  local tests=OFF
  has_test_libraries && tests=ON
  in_time cmake -S . -B "$build" -G Ninja --log-level=WARNING -DFUSEE_PYTHON=ON -DFUSEE_CUDA=ON \
    -DFUSEE_TESTS=$tests -DPython_EXECUTABLE="$python" || return
  in_time ninja -C "$build" -j "$cores" all fusee_suite || return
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
  local status=0 shard processes=() process
  # GoogleTest's copy of the suite would leave out a GPU that is missing, and pass.
  in_time "$build/fusee_suite" cuda &
  processes+=($!)
  if [ -x "$build/fusee_tests" ]; then
    for ((shard = 0; shard < workers; shard++)); do
      GTEST_TOTAL_SHARDS=$workers GTEST_SHARD_INDEX=$shard in_time "$build/fusee_tests" \
        --gtest_filter='*Cuda*:*AccuracyRule*-Cuda/SuiteKernels.*' &
      processes+=($!)
    done
  fi
  for process in "${processes[@]}"; do wait "$process" || status=1; done
  return $status
}

run_pytest() {
  local options=()
  has xdist && options+=(--numprocesses "$workers")
  has pytest_timeout && options+=(--timeout 300 --timeout-method thread)
  OMP_NUM_THREADS=2 in_time "$python" -m pytest -v -m gpu --tb=short "${options[@]}" "$@"
}

stage_python() {
  local folders=(tests/python/cuda)
  has markdown_it && folders+=(tests/python/docs)
  run_pytest "${folders[@]}" --ignore tests/python/cuda/test_workloads.py
}

stage_workloads() { run_pytest tests/python/cuda/test_workloads.py; }

stage_bench() {
  local options=(--json "$results/bench.json")
  # The benchmark gives up on late rows by itself, and then still prints the others.
  [ "$limit" -eq 0 ] || options+=(--limit $((limit * 9 / 10)))
  in_time "$python" -m bench.gpu "${options[@]}" "${bench_arguments[@]}"
}

# The logs have every line. These would bury the failures on the screen.
without_progress() {
  grep --line-buffered -Ev '^(\[[0-9]+/[0-9]+\]|\[ RUN  |\[  +OK \]|\[-+\])' || true
}

if [ "${stages[0]}" != build ] && [ ! -d "$build/python" ]; then
  echo "Nothing is built in $build: run the stage 'build' first." >&2
  exit 2
fi

mkdir -p "$results"
failed=()
for stage in "${stages[@]}"; do
  echo "== $stage (at $SECONDS s)"
  seconds=$limit
  [ "$stage" != build ] || seconds=$build_limit
  deadline=$((seconds == 0 ? 0 : SECONDS + seconds))
  "stage_$stage" 2>&1 | tee "$results/$stage.log" | without_progress || failed+=("$stage")
  [ "${failed[*]}" != build ] || break
done
if [ ${#failed[@]} -gt 0 ]; then
  echo "== failed: ${failed[*]} (at $SECONDS s). The logs are in $results."
  exit 1
fi
echo "== passed in $SECONDS s"
