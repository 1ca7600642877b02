if(SKBUILD)
  # A wheel holds no symbolic links, so its library has just the one name.
  set_property(TARGET dougong PROPERTY VERSION)
  set_property(TARGET dougong PROPERTY SOVERSION)
  install(TARGETS dougong DESTINATION dougong)
  install(PROGRAMS scripts/dougong DESTINATION ${SKBUILD_SCRIPTS_DIR})
  return()
endif()

# Stages the package with the library beside it, so that PYTHONPATH=build/python finds it.
set(package ${CMAKE_CURRENT_BINARY_DIR}/dougong)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS dougong/*.py dougong/*.txt dougong/PKG-INFO
     dougong/py.typed)

add_custom_command(
  OUTPUT ${package}/libdougong.so
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/dougong ${package}
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:dougong> ${package}/libdougong.so
  DEPENDS dougong ${sources}
  COMMENT "Staging the Python package"
  VERBATIM)
add_custom_target(python_package ALL DEPENDS ${package}/libdougong.so)
