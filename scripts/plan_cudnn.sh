#!/usr/bin/env bash
# Usage: plan_cudnn.sh PACKAGES COMMAND...
# Runs the command with the simulator's driver, and with the real cuDNN and NVRTC of the wheels in the
# folder PACKAGES. cuDNN plans for an H100 that is described to it, but no kernel can run.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
packages=$(realpath "$1")
cudnn=$packages/nvidia/cudnn
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

ln -s "$("$root/scripts/simulate_cuda.sh" printenv FUSEE_CUDA_PATH)/libcuda.so.1" "$folder"
g++ -std=c++20 -Wall -Wextra -fPIC -shared -isystem "$cudnn/include" \
  -isystem "$packages/nvidia/cu13/include" "$root/tests/simulator/cudnn/described_gpu.cpp" \
  "$folder/libcuda.so.1" "$cudnn/lib/libcudnn_graph.so.9" \
  -Wl,-soname,libcudnn.so.9,-rpath,"$cudnn/lib" -o "$folder/libcudnn.so.9"

LD_LIBRARY_PATH=$folder FUSEE_CUDA_PATH=$folder:$packages "${@:2}"
