# The plug-in that dg_ranks_join loads. libdougong does not link it, and runs without it.
add_library(dougong_mpi MODULE transport.c)
target_include_directories(dougong_mpi PRIVATE ../.. ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(dougong_mpi PRIVATE MPI::MPI_C)
set_target_properties(dougong_mpi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                             INSTALL_RPATH_USE_LINK_PATH ON)
add_dependencies(dougong dougong_mpi)
if(NOT SKBUILD) # a wheel keeps it in the package
  install(TARGETS dougong_mpi DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
