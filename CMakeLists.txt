cmake_minimum_required(VERSION 3.24)
project(fusee VERSION 0.1.0 LANGUAGES CXX)

option(FUSEE_DEVELOP "Put the extension beside the Python sources" OFF)
if(SKBUILD OR FUSEE_DEVELOP)
  set(for_python ON)
endif()
option(FUSEE_PYTHON "Build the Python extension" ${for_python})
option(FUSEE_CUDA "Build the CUDA plug-in" ${FUSEE_DEVELOP})
option(FUSEE_TESTS "Build the C++ tests" ${FUSEE_DEVELOP})
set(FUSEE_GOOGLETEST_SOURCE "" CACHE PATH "GoogleTest's source, to build it too, as a cross build must")

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Settings)
include(Precompiled)
include(Sanitizers)

add_library(fusee SHARED)
add_library(fusee::fusee ALIAS fusee)
target_include_directories(fusee PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE src)
target_link_libraries(fusee PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
fusee_guide_fuzzer(fusee)
if(FUSEE_SANITIZE)
  fusee_precompile_headers(fusee)
endif()

# Lowering is built for size, which also halves the time to build it. The IR and the passes are not,
# because they run each time a file is loaded. They come first, as the linker keeps the first copy
# of each template.
file(GLOB_RECURSE lowering_sources CONFIGURE_DEPENDS src/aten/*.cpp)
set_source_files_properties(${lowering_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
file(GLOB_RECURSE runtime_sources CONFIGURE_DEPENDS src/core/*.cpp src/eval/*.cpp src/runtime/*.cpp
     src/backends/reference/*.cpp src/api/*.cpp src/format/*.cpp src/ir/*.cpp src/passes/*.cpp
     src/precision/*.cpp src/generate/*.cpp)
target_sources(fusee PRIVATE ${runtime_sources})
if(FUSEE_PYTHON) # Only capture makes ATen calls.
  target_sources(fusee PRIVATE ${lowering_sources})
endif()
include(src/backends/cpu/sources.cmake)

include(cmake/Package.cmake)

if(FUSEE_PYTHON)
  add_subdirectory(src/python)
endif()

if(FUSEE_CUDA)
  add_subdirectory(plugins/cuda)
endif()

# The suite that every backend has to pass. It also runs alone, where there is no GoogleTest.
if(FUSEE_TESTS OR FUSEE_CUDA OR FUSEE_FUZZ)
  file(GLOB case_sources CONFIGURE_DEPENDS tests/cpp/suite/*case*.cpp tests/cpp/support/difference.cpp)
  add_library(fusee_cases STATIC EXCLUDE_FROM_ALL ${case_sources})
  target_include_directories(fusee_cases PUBLIC src tests/cpp)
  target_compile_options(fusee_cases PRIVATE -O0)
  set_source_files_properties(tests/cpp/suite/case.cpp PROPERTIES COMPILE_DEFINITIONS
                              FUSEE_KNOWN_FAILURES="${PROJECT_SOURCE_DIR}/tests/known_failures.toml")
  target_link_libraries(fusee_cases PUBLIC fusee)
  add_executable(fusee_suite EXCLUDE_FROM_ALL tests/cpp/suite/main.cpp)
  target_link_libraries(fusee_suite PRIVATE fusee_cases)
endif()

if(FUSEE_FUZZ OR (FUSEE_DEVELOP AND FUSEE_TESTS)) # The second is for clang-tidy.
  add_subdirectory(tests/fuzz EXCLUDE_FROM_ALL)
endif()

if(FUSEE_TESTS)
  if(FUSEE_GOOGLETEST_SOURCE)
    add_subdirectory(${FUSEE_GOOGLETEST_SOURCE} googletest EXCLUDE_FROM_ALL)
  else()
    find_package(GTest REQUIRED)
  endif()
  file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  list(REMOVE_ITEM test_sources ${case_sources} ${PROJECT_SOURCE_DIR}/tests/cpp/suite/main.cpp)
  if(NOT FUSEE_CUDA)
    list(FILTER test_sources EXCLUDE REGEX "/tests/cpp/cuda/")
  endif()
  add_executable(fusee_tests ${test_sources})
  target_include_directories(fusee_tests PRIVATE src tests/cpp)
  set_source_files_properties(tests/cpp/format/file_test.cpp PROPERTIES
                              COMPILE_DEFINITIONS FUSEE_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
  target_compile_options(fusee_tests PRIVATE -O0)
  fusee_precompile_headers(fusee_tests <gmock/gmock.h> <gtest/gtest.h>)
  target_link_libraries(fusee_tests PRIVATE fusee fusee_cases GTest::gmock GTest::gtest_main)
  if(FUSEE_DEVELOP)
    fusee_add_quick_tests(fusee_tests_address address,undefined "src/(core|format|ir|runtime)/")
    fusee_add_quick_tests(fusee_tests_thread thread "src/(core|runtime)/")
  endif()
  if(FUSEE_CUDA)
    list(FILTER test_sources INCLUDE REGEX "/tests/cpp/cuda/")
    set_source_files_properties(${test_sources} PROPERTIES
                                INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/plugins/cuda/src)
    target_link_libraries(fusee_tests PRIVATE fusee_cuda_internals)
    add_dependencies(fusee_tests fusee_cuda)
  endif()
endif()
