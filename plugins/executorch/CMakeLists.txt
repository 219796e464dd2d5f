cmake_minimum_required(VERSION 3.28)
project(fusee_executorch VERSION 0.1.0 LANGUAGES CXX)

include(GNUInstallDirs)
include(../../cmake/HeadersDigest.cmake)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_library(fusee_executorch SHARED src/backend.cpp src/fit.cpp src/specs.cpp src/values.cpp)
target_compile_options(fusee_executorch PRIVATE -Wall -Wextra)
target_link_options(fusee_executorch PRIVATE LINKER:--no-undefined)
set_target_properties(fusee_executorch PROPERTIES EXPORT_NAME executorch CXX_VISIBILITY_PRESET hidden)

if(SKBUILD)
  include(cmake/PythonPackages.cmake)
  set(library_folder fusee_executorch/lib)
else()
  find_package(fusee ${PROJECT_VERSION} EXACT REQUIRED)
  find_package(executorch CONFIG REQUIRED)
  target_link_libraries(fusee_executorch PRIVATE fusee::fusee executorch::runtime)
  set_target_properties(fusee_executorch PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  get_target_property(fusee_headers fusee::fusee INTERFACE_INCLUDE_DIRECTORIES)
  set(library_folder ${CMAKE_INSTALL_LIBDIR})
endif()
fusee_define_headers_digest(src/fit.cpp ${fusee_headers})

# A program calls nothing in the library, which registers the backend as it is loaded.
target_link_options(fusee_executorch INTERFACE
  "LINKER:--push-state,--no-as-needed,$<TARGET_FILE:$<TARGET_NAME:fusee_executorch>>,--pop-state")

install(TARGETS fusee_executorch EXPORT fusee_executorch LIBRARY DESTINATION ${library_folder})
install(EXPORT fusee_executorch NAMESPACE fusee:: FILE fusee_executorchConfig.cmake
        DESTINATION ${library_folder}/cmake/fusee_executorch)
