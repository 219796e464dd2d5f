#!/usr/bin/env bash
# Usage: sanitize.sh BUILD [quick] [address] [thread]
# Runs the C++ tests under ASan with UBSan, and under TSan. `quick` needs a development build in BUILD.
# Each of the others builds the whole library beside it, where CMAKE_PREFIX_PATH finds GoogleTest.
set -euo pipefail
cd "$(dirname "$0")/.."
build=$1
shift
jobs=${JOBS:-$(nproc)}

# Tests ask for more memory than there is.
export ASAN_OPTIONS=allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1
export TSAN_OPTIONS=allocator_may_return_null=1:halt_on_error=1

# Older sanitizers do not allow for all the addresses that a new Linux draws at random.
fixed_addresses=(setarch --addr-no-randomize)
"${fixed_addresses[@]}" true 2>/dev/null || fixed_addresses=()

# Runs the program $1, without the tests that match $2. None of these has the CUDA plug-in.
run() {
  echo "== $1"
  "${fixed_addresses[@]}" "$1" --gtest_brief=1 --gtest_filter="-Cuda/*:${2-}"
}

whole() {
  local clang
  clang=$(scripts/find_clang.sh)
  CXX=$clang cmake -S . -B "$1" -G Ninja --log-level=WARNING -DFUSEE_TESTS=ON "${@:2}"
  cmake --build "$1" -j "$jobs" --target fusee_tests
  run "$1/fusee_tests"
}

for pass; do
  case $pass in
    quick)
      cmake --build "$build" -j "$jobs" --target fusee_tests_address fusee_tests_thread
      # Left out are the long sweeps over kernels, which these two programs do not watch.
      sweeps='Cpu*:Matmul.*:Conv.*:Winograd.*:Separable.*:Precision.*:*Arithmetic.*'
      sweeps+=':Paired.*:Int16.*:Static*'
      for name in address thread; do run "$build/fusee_tests_$name" "$sweeps:LargeGraph.*:Size.*"; done
      ;;
    # The fuzzers' build serves, so that the two share their objects.
    address) whole "$build-fuzz" -DFUSEE_SANITIZE=address,undefined -DFUSEE_FUZZ=ON ;;
    thread) whole "$build-thread" -DFUSEE_SANITIZE=thread ;;
    *) echo "There is no pass '$pass': there are quick, address and thread." >&2; exit 2 ;;
  esac
done
