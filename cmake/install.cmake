# Installs the library and its headers, with a CMake package and a pkg-config file. Both find the
# rest relative to themselves, so the prefix may be chosen late, or moved.
include(CMakePackageConfigHelpers)

install(TARGETS dougong EXPORT dougong)
install(DIRECTORY include/dougong TYPE INCLUDE)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/dougong)
install(EXPORT dougong NAMESPACE dougong:: FILE dougongConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(dougongConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/dougongConfigVersion.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(file dougong.pc dougong-acl.pc)
  configure_file(cmake/${file}.in ${file} @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${file} DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()
