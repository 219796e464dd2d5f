#!/usr/bin/env bash
# Builds the libFuzzer targets under ASan and UBSan, and runs each for some seconds.
# Fails if any finds a fault. Corpora and findings stay in BUILD/fuzzing.
#
#   scripts/fuzz_files.sh BUILD SECONDS [reader] [parser] [run]
set -euo pipefail
cd "$(dirname "$0")/.."
build=$1 seconds=$2
shift 2
(($#)) || set -- reader parser run

clang=$(scripts/find_clang.sh)
CXX=$clang cmake -S . -B "$build" -G Ninja --log-level=WARNING \
  -DFUSEE_SANITIZE=address,undefined -DFUSEE_FUZZ=ON
cmake --build "$build" -j "${JOBS:-$(nproc)}" --target fuzzers

programs=$build/tests/fuzz
folder=$build/fuzzing
mkdir -p "$folder/findings"
"$programs/fuzz_seeds" tests "$folder/seed-files" "$folder/seed-texts"

status=0
for target; do
  seeds=seed-files longest=100000
  [[ $target == parser ]] && seeds=seed-texts longest=8000
  mkdir -p "$folder/$target"
  log=$folder/$target.log
  if "$programs/fuzz_$target" -max_total_time="$seconds" -max_len=$longest -len_control=0 \
    -mutate_depth=2 -entropic_scale_per_exec_time=1 -artifact_prefix="$folder/findings/$target-" \
    "$folder/$target" "$folder/$seeds" >"$log" 2>&1; then
    echo "$target: no finding. $(tail -1 "$log")"
  else
    grep -v -e '^#[0-9]' -e 'failed to allocate' "$log" | tail -100
    echo "$target: a finding. To repeat it, give $programs/fuzz_$target the file named above."
    status=1
  fi
done
exit $status
