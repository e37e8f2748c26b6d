# What `cmake --install` and CPack give.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/kiln)

get_directory_property(libraries BUILDSYSTEM_TARGETS)
get_directory_property(backend_libraries DIRECTORY backends BUILDSYSTEM_TARGETS)
list(APPEND libraries ${backend_libraries})
list(FILTER libraries INCLUDE REGEX ^kiln)
foreach(library ${libraries})
  string(REGEX REPLACE "^kiln_" "internal_" name ${library})
  set_target_properties(${library} PROPERTIES EXPORT_NAME ${name})
endforeach()
set_target_properties(kiln_core PROPERTIES EXPORT_NAME core)
install(TARGETS ${libraries} EXPORT kiln INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

file(GLOB headers CONFIGURE_DEPENDS */include/kiln backends/*/include/kiln)
install(DIRECTORY ${headers} TYPE INCLUDE FILES_MATCHING PATTERN *.h)

if(KILN_BUILD_TOOLS)
  # MLIR lies outside the loader's own folders.
  set_target_properties(ir-eval ir-dump ir-ops PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ir-eval ir-dump ir-ops EXPORT kiln)
endif()

install(FILES LICENSE README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

install(EXPORT kiln NAMESPACE kiln:: FILE kilnTargets.cmake DESTINATION ${config_folder})
# These are not at the top of the build folder, where find_package would take it for an installed one.
configure_file(tools/cmake/kilnConfig.cmake.in package/kilnConfig.cmake @ONLY)
write_basic_package_version_file(package/kilnConfigVersion.cmake VERSION ${PROJECT_VERSION}
  COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/kilnConfig.cmake ${PROJECT_BINARY_DIR}/package/kilnConfigVersion.cmake
  DESTINATION ${config_folder})
install(FILES tools/cmake/KilnAddKernel.cmake DESTINATION ${config_folder})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME kiln-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_STRIP_FILES ON)
  set(CPACK_VERBATIM_VARIABLES ON)
  set(CPACK_SOURCE_GENERATOR TGZ)
  string(REGEX REPLACE "[][.*+?^$()|\\]" "\\\\\\0" root ${PROJECT_SOURCE_DIR})
  set(CPACK_SOURCE_IGNORE_FILES "^${root}/build" "/\\.git(/|$)" "/\\.[a-z_]*cache/" "/__pycache__/")
  include(CPack)
endif()
