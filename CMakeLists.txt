cmake_minimum_required(VERSION 3.20)
project(dougong VERSION 0.1.0 LANGUAGES C DESCRIPTION "A tensor graph compiler and runtime")

include(GNUInstallDirs)

option(DOUGONG_WERROR "Treat compiler warnings as errors" OFF)
option(DOUGONG_REQUIRE_ALL "Fail without MPI or cmocka, instead of leaving their tests out" OFF)
option(DOUGONG_KERNELS_ONLY "Build only the kernels and their tests" OFF)
option(DOUGONG_SCALAR_ONLY "Leave out the vector kernels, which take longest to compile" OFF)
set(DOUGONG_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# Assertions stay on: they guard against Dougong's own bugs, and none is in an inner loop.
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wformat=2 -Wstrict-prototypes
                    -Wmissing-prototypes -Wno-missing-field-initializers
                    -ffp-contract=off -fno-math-errno)
# GCC's generic tuning clears a struct with `rep stos`, whose start costs a tiny model a tenth of its
# time. This one calls memset. It changes no instruction set.
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  add_compile_options(-mtune=znver2)
endif()
if(DOUGONG_WERROR)
  add_compile_options(-Werror)
endif()
if(DOUGONG_SANITIZE)
  add_compile_options(-fsanitize=${DOUGONG_SANITIZE} -fno-sanitize-recover=all -g1 -O1)
  add_link_options(-fsanitize=${DOUGONG_SANITIZE})
endif()

if(DOUGONG_REQUIRE_ALL)
  set(required_for_tests REQUIRED)
endif()
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
if(NOT DOUGONG_KERNELS_ONLY AND NOT SKBUILD) # a wheel cannot know which MPI will start it
  find_package(MPI ${required_for_tests} COMPONENTS C)
endif()

enable_testing()
add_subdirectory(src)
if(NOT DOUGONG_KERNELS_ONLY)
  add_subdirectory(cli)
  add_subdirectory(python)
  add_subdirectory(ort)
endif()
if(SKBUILD) # a wheel holds only the Python package, the command and libonnxruntime.so
  return()
endif()

add_subdirectory(tests/c)
if(NOT DOUGONG_KERNELS_ONLY)
  add_subdirectory(bench/probes)
  add_subdirectory(acl)
  add_subdirectory(tests/acl)
  add_subdirectory(tests/ort)
  add_subdirectory(tests/fuzz)
  add_subdirectory(examples)
  add_subdirectory(tools)
  include(cmake/install.cmake)
endif()
