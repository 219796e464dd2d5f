# Builds that look for faults as they run: see `make sanitize` and `make fuzz-files`.
set(FUSEE_SANITIZE "" CACHE STRING "A value for -fsanitize, such as address,undefined or thread")
option(FUSEE_FUZZ "Build the libFuzzer targets, which need Clang" OFF)

set(sanitizer_options -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
if(FUSEE_SANITIZE)
  add_compile_options(-fsanitize=${FUSEE_SANITIZE} ${sanitizer_options} -O1)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${FUSEE_SANITIZE})
endif()

# Coverage guides a fuzzer through the code that judges a file. In kernels it would only be slow.
function(fusee_guide_fuzzer target)
  if(FUSEE_FUZZ)
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
  endif()
endfunction()

# A copy of fusee_tests for `make sanitize-quick`. Only the sources that match `pattern` are compiled
# again, with `sanitizers`. The other objects are those of the plain build.
function(fusee_add_quick_tests name sanitizers pattern)
  get_directory_property(targets BUILDSYSTEM_TARGETS)
  list(FILTER targets INCLUDE REGEX "^fusee(_cases|_tests|_baseline|_neon|_avx.*)?$")
  list(TRANSFORM targets REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
  string(APPEND pattern "|tests/cpp/support/failing_") # It has to know that malloc is taken.
  set(sources ${runtime_sources} ${test_sources})
  list(FILTER sources INCLUDE REGEX "/(${pattern})")

  add_executable(${name} EXCLUDE_FROM_ALL ${sources})
  target_include_directories(${name} PRIVATE include src tests/cpp)
  target_compile_definitions(${name} PRIVATE $<TARGET_PROPERTY:fusee,COMPILE_DEFINITIONS>)
  target_compile_options(${name} PRIVATE -fsanitize=${sanitizers} ${sanitizer_options} -O0)
  fusee_precompile_headers(${name})
  # After the sanitized objects, as the linker keeps the first copy of each template.
  target_link_libraries(${name} PRIVATE
    "$<FILTER:${objects},EXCLUDE,\\.dir[./]+(${pattern}|tests/cpp/cuda/)|cmake_pch>"
    -fsanitize=${sanitizers} GTest::gmock GTest::gtest_main Threads::Threads ${CMAKE_DL_LIBS})
  add_dependencies(${name} ${targets})
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()
