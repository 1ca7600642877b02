pkg_check_modules(libzip ${required_for_wheel} IMPORTED_TARGET libzip)
if(NOT libzip_FOUND)
  message(STATUS "libzip was not found, so the dougong command is not built")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(dougong_cli ${sources})
target_link_libraries(dougong_cli PRIVATE dougong PkgConfig::libzip PkgConfig::jansson m)
set_target_properties(dougong_cli PROPERTIES OUTPUT_NAME dougong
                                             RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(SKBUILD)
  # A wheel's scripts land at no fixed distance from its package, so a script there starts this.
  set_target_properties(dougong_cli PROPERTIES INSTALL_RPATH $ORIGIN)
  install(TARGETS dougong_cli DESTINATION dougong)
else()
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(dougong_cli PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
  install(TARGETS dougong_cli)
endif()
