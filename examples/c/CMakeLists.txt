cmake_minimum_required(VERSION 3.24)
project(fusee_c_example LANGUAGES C)

find_package(fusee REQUIRED)

add_executable(run_file run_file.c)
target_link_libraries(run_file PRIVATE fusee::fusee)
