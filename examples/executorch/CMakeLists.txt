cmake_minimum_required(VERSION 3.28)
project(fusee_executorch_example LANGUAGES CXX)

find_package(executorch REQUIRED)
find_package(fusee_executorch REQUIRED)

add_executable(run_pte run_pte.cpp)
# The kernels are for the operators that the partitioner left to ExecuTorch.
target_link_libraries(run_pte PRIVATE executorch::runtime executorch::kernels_optimized
                      fusee::executorch)
