# What `cmake --install` and CPack give.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/kiln)

# kiln::core is static, and kiln::kiln is one shared library.
foreach(part fmt ir reference passes ops graph)
  set_target_properties(kiln_${part} PROPERTIES EXPORT_NAME internal_${part})
  install(TARGETS kiln_${part} EXPORT kiln)
endforeach()
set_target_properties(kiln_core PROPERTIES EXPORT_NAME core)
install(TARGETS kiln_core kiln EXPORT kiln INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

file(GLOB headers CONFIGURE_DEPENDS */include/kiln backends/*/include/kiln)
install(DIRECTORY ${headers} TYPE INCLUDE FILES_MATCHING PATTERN *.h)

if(KILN_BUILD_TOOLS)
  file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(ir-eval ir-dump ir-ops PROPERTIES INSTALL_RPATH "$ORIGIN/${to_libraries}")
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
