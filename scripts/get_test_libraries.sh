#!/usr/bin/env bash
# Usage: get_test_libraries.sh FOLDER
# The C++ tests need GoogleTest, GoogleMock and SIMDe, which PyPI lacks. Unless the system has
# them, this puts them under FOLDER/usr. It needs no root.
set -euo pipefail

folder=$1
debian_packages=(libgtest-dev libgmock-dev libsimde-dev)
conda_packages=(gtest gmock simde)

system_has_them() {
  printf '#include <%s>\n' gtest/gtest.h gmock/gmock.h simde/simde-common.h |
    ${CXX:-c++} -std=c++20 -E -x c++ - >/dev/null 2>&1
}

from_apt() {
  command -v apt-get >/dev/null || return
  # The system's package lists may be stale or absent, and only root could refresh those.
  local apt=(apt-get -qq -o Dir::State::Lists="$folder/apt/lists" -o Dir::Cache="$folder/apt"
             -o APT::Sandbox::User="$(id -un)")
  mkdir -p "$folder/apt/lists/partial"
  "${apt[@]}" update || return
  (cd "$folder/apt" && "${apt[@]}" download "${debian_packages[@]}") || return
  for package in "$folder"/apt/*.deb; do dpkg-deb --extract "$package" "$folder" || return; done
  rm -rf "$folder/apt"
}

from_conda_forge() {
  local client
  client=$(command -v micromamba || command -v mamba || command -v conda) || return
  rm -rf "$folder/usr"
  "$client" create --quiet --yes --prefix "$folder/usr" --override-channels --channel conda-forge \
    "${conda_packages[@]}"
}

if [ -e "$folder/complete" ] || system_has_them; then exit 0; fi
mkdir -p "$folder"
folder=$(realpath "$folder")
echo "Fetching GoogleTest, GoogleMock and SIMDe into $folder"
if from_apt || from_conda_forge; then
  touch "$folder/complete"
else
  cat >&2 <<MESSAGE
The C++ tests need GoogleTest, GoogleMock and SIMDe, and neither apt-get nor conda could fetch them.
Install them with your system's package manager (Debian: ${debian_packages[*]}).
\`make test-python\` runs without them.
MESSAGE
  exit 1
fi
