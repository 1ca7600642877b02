# For tests/python/helpers/sharded.py.
add_library(thread_ranks MODULE thread_ranks.c)
target_include_directories(thread_ranks PRIVATE ${PROJECT_SOURCE_DIR}/src
                                                ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(thread_ranks PRIVATE Threads::Threads)
set_target_properties(thread_ranks PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(TARGET python_package)
  add_dependencies(python_package thread_ranks)
endif()

if(NOT MPI_FOUND)
  message(STATUS "MPI was not found, so nothing is tested under mpirun")
  return()
endif()

add_executable(test_reshard test_reshard.c)
target_link_libraries(test_reshard PRIVATE dougong_internal MPI::MPI_C)
add_dependencies(test_reshard dougong_mpi)
add_test(NAME test_reshard
         COMMAND ${MPIEXEC_EXECUTABLE} --allow-run-as-root --oversubscribe -n 4
                 --mca btl self,vader --mca oob_tcp_if_include lo $<TARGET_FILE:test_reshard>)
# Open MPI does not free all that it allocates.
set_tests_properties(test_reshard PROPERTIES TIMEOUT 300 ENVIRONMENT
                     "LD_LIBRARY_PATH=${PROJECT_BINARY_DIR};ASAN_OPTIONS=detect_leaks=0")
