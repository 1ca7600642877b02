# Each test_*.c is a program for ONNX Runtime's C API. Python's test_c_stand_in.py runs the same
# programs with ONNX Runtime's own library, so what they expect is what that does.
pkg_check_modules(cmocka IMPORTED_TARGET cmocka)
if(NOT cmocka_FOUND)
  return()
endif()

file(GLOB programs CONFIGURE_DEPENDS test_*.c)
foreach(source ${programs})
  cmake_path(GET source STEM name)
  add_executable(ort_${name} ${source})
  target_link_libraries(ort_${name} PRIVATE dougong_ort PkgConfig::cmocka Threads::Threads)
  add_test(NAME ort_${name} COMMAND ort_${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()

add_executable(ort_short_memory short_memory.c $<TARGET_OBJECTS:dougong_ort>)
target_include_directories(ort_short_memory PRIVATE ${PROJECT_SOURCE_DIR}/ort/interface)
target_link_libraries(ort_short_memory PRIVATE dougong PkgConfig::jansson PkgConfig::cmocka
                                               Threads::Threads)
set_target_properties(ort_short_memory PROPERTIES C_VISIBILITY_PRESET default) # for sanitizers
foreach(name malloc calloc reallocarray strdup)
  target_link_options(ort_short_memory PRIVATE LINKER:--wrap=${name})
endforeach()
add_test(NAME ort_short_memory COMMAND ort_short_memory WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
