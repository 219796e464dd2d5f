cmake_minimum_required(VERSION 3.24)
project(fusee_cpp_example LANGUAGES CXX)

find_package(fusee REQUIRED)

add_executable(build_graph build_graph.cpp)
target_link_libraries(build_graph PRIVATE fusee::fusee)

add_executable(run_file run_file.cpp)
target_link_libraries(run_file PRIVATE fusee::fusee)

add_executable(generate generate.cpp)
target_link_libraries(generate PRIVATE fusee::fusee)
