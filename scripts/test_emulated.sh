#!/usr/bin/env bash
# Usage: test_emulated.sh BUILD [nehalem] [haswell] [aarch64]
# Runs the C++ tests under qemu-user, which stops at any instruction that its processor lacks.
# BUILD holds the x86 tests. The Arm ones are cross-compiled into BUILD/aarch64.
set -euo pipefail
cd "$(dirname "$0")/.."

build=$1
shift
googletest=${GOOGLETEST_SOURCE:-/usr/src/googletest}

need() {
  command -v "$1" >/dev/null || [ -e "$1" ] || {
    echo "$1 is missing. On Debian, install $2." >&2
    exit 1
  }
}

# qemu-user cannot start a thread in the child of a process that has several.
filter=-ThreadPool.StartsNewWorkersAfterAFork

# Usage: run EXPECTED_ISA QEMU ARGUMENTS...
run() {
  need "$2" qemu-user
  echo "== ${*:2}"
  FUSEE_ISA='' FUSEE_TEST_EXPECTED_ISA=$1 "${@:2}" --gtest_brief=1 --gtest_filter=$filter
}

for processor in "$@"; do
  case $processor in
    nehalem) run baseline qemu-x86_64 -cpu Nehalem "$build/fusee_tests" ;;
    haswell)
      FUSEE_TEST_READABLE_FENCE=1 run avx2 qemu-x86_64 -cpu Haswell-v4,check=off "$build/fusee_tests"
      ;;
    aarch64)
      need aarch64-linux-gnu-g++ g++-aarch64-linux-gnu
      need "$googletest" googletest
      cmake -S . -B "$build/aarch64" -G Ninja --log-level=WARNING --toolchain "$PWD/cmake/aarch64.cmake" \
        -DFUSEE_TESTS=ON -DFUSEE_GOOGLETEST_SOURCE="$googletest" -DINSTALL_GTEST=OFF \
        -DPython_EXECUTABLE="$(command -v python)"
      cmake --build "$build/aarch64" -j "$(nproc)"
      run neon qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu "$build/aarch64/fusee_tests"
      ;;
    *)
      echo "No processor '$processor': there are nehalem, haswell and aarch64." >&2
      exit 2
      ;;
  esac
done
