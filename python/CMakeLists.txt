find_package(Python 3.10 ${required_for_wheel} COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(STATUS "Python's headers were not found, so the Python package is not built")
  return()
endif()

file(GLOB native_sources CONFIGURE_DEPENDS native/*.c)
Python_add_library(python_native MODULE ${native_sources})
target_link_libraries(python_native PRIVATE dougong)
set_target_properties(python_native PROPERTIES OUTPUT_NAME _native INSTALL_RPATH $ORIGIN
                                               BUILD_WITH_INSTALL_RPATH ON)

if(SKBUILD)
  # A wheel holds no symbolic links, so its library has just the one name.
  set_property(TARGET dougong PROPERTY VERSION)
  set_property(TARGET dougong PROPERTY SOVERSION)
  install(TARGETS dougong python_native DESTINATION dougong)
  if(MPI_FOUND)
    install(TARGETS dougong_mpi DESTINATION dougong)
  endif()
  install(PROGRAMS scripts/dougong DESTINATION ${SKBUILD_SCRIPTS_DIR})
  return()
endif()

# Stages the package with the library beside it, so that PYTHONPATH=build/python finds it.
set(package ${CMAKE_CURRENT_BINARY_DIR}/dougong)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS dougong/*.py dougong/*.pyi dougong/*.txt dougong/PKG-INFO
     dougong/py.typed)

set(modules $<TARGET_FILE:python_native>)
if(MPI_FOUND)
  list(APPEND modules $<TARGET_FILE:dougong_mpi>)
endif()

add_custom_command(
  OUTPUT ${package}/libdougong.so
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/dougong ${package}
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:dougong> ${package}/libdougong.so
  COMMAND ${CMAKE_COMMAND} -E copy ${modules} ${package}
  DEPENDS dougong ${modules} ${sources}
  COMMENT "Staging the Python package"
  VERBATIM)
add_custom_target(python_package ALL DEPENDS ${package}/libdougong.so)
