# Each kernels/*.c and compiler/*.c is a test program. Those in kernels/ link the kernels alone.
pkg_check_modules(cmocka ${required_for_tests} IMPORTED_TARGET cmocka)
if(NOT cmocka_FOUND)
  message(STATUS "cmocka was not found, so the C tests are not built")
  return()
endif()

function(add_test_programs folder library)
  file(GLOB programs CONFIGURE_DEPENDS ${folder}/test_*.c)
  foreach(source ${programs})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_include_directories(${name} PRIVATE .)
    target_link_libraries(${name} PRIVATE ${library} PkgConfig::cmocka)
    add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(${name} PROPERTIES LABELS ${folder})
  endforeach()
endfunction()

add_test_programs(kernels dougong_kernels)
add_executable(print_isas print_isas.c)
target_link_libraries(print_isas PRIVATE dougong_kernels)
add_custom_target(covered_isas print_isas) # through the emulator, if there is one
if(NOT DOUGONG_KERNELS_ONLY)
  add_test_programs(compiler dougong_internal)
  add_subdirectory(ranks)

  # The linker sends the calls of NAME to each __wrap_NAME that these define.
  foreach(test test_memory test_generation_memory)
    target_sources(${test} PRIVATE compiler/allocator.c)
    foreach(name malloc calloc reallocarray posix_memalign free mmap munmap fdopen fopencookie
                 json_loadb dg_grow dg_scratch_take dg_map_put dg_map_put_name dg_arena_alloc
                 dg_arena_copy dg_arena_strndup dg_arena_printf dg_arena_vprintf)
      target_link_options(${test} PRIVATE LINKER:--wrap=${name})
    endforeach()
  endforeach()
  target_link_options(test_saving PRIVATE LINKER:--wrap=rename)
  if(DOUGONG_SANITIZE) # a large quarantine slows each of its many forks
    target_compile_definitions(test_memory PRIVATE IS_SANITIZED)
    set_tests_properties(test_memory PROPERTIES ENVIRONMENT ASAN_OPTIONS=quarantine_size_mb=4)
  endif()
endif()
