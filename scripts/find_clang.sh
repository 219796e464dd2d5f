#!/usr/bin/env bash
# Prints the name of the newest Clang, which sanitized builds and libFuzzer use.
clang=$(compgen -c clang++ | grep -Ex 'clang\+\+(-[0-9]+)?' | sort -V | tail -1)
if [ -z "$clang" ]; then
  echo "This needs Clang 16 or later. On Debian: apt install clang-19 libclang-rt-19-dev" >&2
  exit 2
fi
echo "$clang"
