# The libFuzzer targets and the program that writes their seeds: see scripts/fuzz_files.sh.
add_library(fusee_fuzzing OBJECT dice.cpp file_parts.cpp graph_text.cpp)
target_include_directories(fusee_fuzzing PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(fusee_fuzzing PUBLIC fusee)

add_executable(fuzz_seeds seeds.cpp)
target_link_libraries(fuzz_seeds PRIVATE fusee_fuzzing fusee_cases)

add_library(fusee_fuzz_target OBJECT bounds.cpp graph_mutator.cpp)
target_link_libraries(fusee_fuzz_target PUBLIC fusee_fuzzing)
add_library(fusee_file_mutator OBJECT file_mutator.cpp)
target_link_libraries(fusee_file_mutator PUBLIC fusee_fuzzing)

add_custom_target(fuzzers DEPENDS fuzz_seeds)
foreach(name parser reader run)
  add_executable(fuzz_${name} ${name}_target.cpp)
  target_link_libraries(fuzz_${name} PRIVATE fusee_fuzzing fusee_fuzz_target)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${name})
endforeach()
target_link_libraries(fuzz_reader PRIVATE fusee_file_mutator)
target_link_libraries(fuzz_run PRIVATE fusee_file_mutator)
target_sources(fuzz_run PRIVATE work.cpp)
