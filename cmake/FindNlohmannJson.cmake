# Finds the headers of nlohmann/json: PyPI's `nlohmann-json`, which has no CMake package of its own,
# or else the system's. Sets NlohmannJson_INCLUDE_DIR.
find_package(Python QUIET COMPONENTS Interpreter)
if(Python_Interpreter_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import nlohmann_json as j; print(*j.__path__)"
                  OUTPUT_VARIABLE json_package OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
find_path(NlohmannJson_INCLUDE_DIR nlohmann/json.hpp HINTS ${json_package}/include NO_CACHE)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(NlohmannJson REQUIRED_VARS NlohmannJson_INCLUDE_DIR
  REASON_FAILURE_MESSAGE "Install nlohmann-json with pip, or nlohmann-json3-dev with apt.")
