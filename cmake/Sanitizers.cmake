# Builds that look for faults as they run: see `make sanitize` and `make fuzz-files`.
set(FUSEE_SANITIZE "" CACHE STRING "A value for -fsanitize, such as address,undefined or thread")
option(FUSEE_FUZZ "Build the libFuzzer targets, which need Clang" OFF)

if(FUSEE_SANITIZE)
  add_compile_options(-fsanitize=${FUSEE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -g1 -O1)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${FUSEE_SANITIZE})
endif()

# Coverage guides a fuzzer through the code that judges a file. In kernels it would only be slow.
function(fusee_guide_fuzzer target)
  if(FUSEE_FUZZ)
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
  endif()
endfunction()
