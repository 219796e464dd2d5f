# What the library exports, and its installation as the CMake package `fusee`.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
include(HeadersDigest)

fusee_define_headers_digest(src/api/headers_digest.cpp ${PROJECT_SOURCE_DIR}/include)
fusee_define_internals_digest(src/api/headers_digest.cpp)

configure_file(${CMAKE_CURRENT_LIST_DIR}/exports.map.in exports.map @ONLY)
target_link_options(fusee PRIVATE LINKER:--version-script=${PROJECT_BINARY_DIR}/exports.map
                    LINKER:-Bsymbolic-functions)
if(NOT FUSEE_SANITIZE) # Clang links a sanitizer's runtime into the program alone.
  target_link_options(fusee PRIVATE LINKER:--no-undefined)
endif()
set_target_properties(fusee PROPERTIES LINK_DEPENDS ${PROJECT_BINARY_DIR}/exports.map)
target_compile_features(fusee PUBLIC cxx_std_20)

if(SKBUILD)
  # In a wheel the prefix is the Python package's folder.
  set(library_folder fusee/lib)
  set(include_folder fusee/include)
else()
  set(library_folder ${CMAKE_INSTALL_LIBDIR})
  set(include_folder ${CMAKE_INSTALL_INCLUDEDIR})
endif()

install(TARGETS fusee EXPORT fusee LIBRARY DESTINATION ${library_folder}
        INCLUDES DESTINATION ${include_folder})
install(DIRECTORY include/fusee DESTINATION ${include_folder})
install(EXPORT fusee NAMESPACE fusee:: FILE fuseeConfig.cmake
        DESTINATION ${library_folder}/cmake/fusee)
write_basic_package_version_file(fuseeConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/fuseeConfigVersion.cmake
        DESTINATION ${library_folder}/cmake/fusee)
