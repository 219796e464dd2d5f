# Parses the standard headers that most sources use, and any that follow `target`, once for all of
# its sources. That saves a third of the time to compile a test.
function(fusee_precompile_headers target)
  target_precompile_headers(${target} PRIVATE <algorithm> <array> <atomic> <cmath> <functional> <map>
                            <memory> <mutex> <numeric> <optional> <ranges> <set> <span> <sstream>
                            <string> <unordered_map> <variant> <vector> ${ARGN})
  # Lets ccache keep the objects, with the sloppiness that the Makefile sets.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>
                         "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
endfunction()
