# How the library and the CUDA plug-in are compiled, together or apart.
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()
find_package(Threads REQUIRED)

# FMA is explicit in the kernels, so that results do not depend on what a compiler contracts.
add_compile_options(-ffp-contract=off -fno-math-errno -fno-semantic-interposition
                    -Wall -Wextra -Wno-missing-field-initializers)

# Clang 19 makes copies of a function for constant arguments, and may then lose the address of a
# lambda that calls one: the table of kernels had none for `exp`.
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  include(CheckCXXCompilerFlag)
  check_cxx_compiler_flag("-mllvm -funcspec-max-clones=0" FUSEE_HAS_FUNCSPEC)
  if(FUSEE_HAS_FUNCSPEC)
    add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:SHELL:-mllvm -funcspec-max-clones=0>")
  endif()
endif()
