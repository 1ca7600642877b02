# Sources are found by pattern, so a new operator, pass or kernel needs no line here.

# Kernels know no graph and need no other library, so they also cross-compile on their own.
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS base/*.c tensor/*.c kernels/*.c)
file(GLOB simd_sources CONFIGURE_DEPENDS kernels/simd/*.c kernels/*/simd/*.c)
list(REMOVE_ITEM kernel_sources ${simd_sources})
add_library(dougong_kernels STATIC ${kernel_sources})
target_include_directories(dougong_kernels PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(dougong_kernels PUBLIC Threads::Threads m)

# Each source in a simd/ is compiled once per instruction set. No other file gets these flags.
# An extension compiles only the matmul kernels that it changes, and the table of their formats.
function(add_instruction_set name)
  cmake_parse_arguments(PARSE_ARGV 1 set "" "EXTENDS" "FLAGS;DEFINES;KERNELS")
  if(set_EXTENDS)
    set(sources formats.c ${set_KERNELS})
    list(TRANSFORM sources PREPEND kernels/matmul/simd/)
    set(base ${set_EXTENDS})
    list(APPEND set_DEFINES DG_EXTENSION=${name})
  else()
    set(sources ${simd_sources})
    set(base ${name})
  endif()
  string(TOUPPER DG_SIMD_${base} base_macro)
  add_library(dougong_${name} OBJECT ${sources})
  target_include_directories(dougong_${name} PRIVATE . ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(dougong_${name} PRIVATE DG_BASE=${base} ${base_macro} ${set_DEFINES})
  # -fopenmp-simd serves simd/loop.h and links no runtime. Clang warns of loops it leaves scalar.
  target_compile_options(dougong_${name} PRIVATE ${set_FLAGS} -fopenmp-simd
                                                 $<$<C_COMPILER_ID:Clang>:-Wno-pass-failed>)
  target_sources(dougong_kernels PRIVATE $<TARGET_OBJECTS:dougong_${name}>)
  set_property(GLOBAL APPEND PROPERTY DOUGONG_INSTRUCTION_SETS ${name})
endfunction()

# For code that hardly runs: the scalar kernels, and what is done once as a model is loaded.
if(NOT DOUGONG_SANITIZE)
  set(small $<$<CONFIG:Release>:-Os>)
endif()
set(dot DEFINES DG_SIMD_DOT KERNELS int8.c int8_rows.c int4.c records.c)
add_instruction_set(scalar FLAGS ${small})
if(DOUGONG_SCALAR_ONLY)
  set_source_files_properties(kernels/machine.c PROPERTIES COMPILE_DEFINITIONS DG_SCALAR_ONLY)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  # Skylake's cores don't cache the decoded instructions of a loop whose jump crosses 32 bytes.
  set(avx2 -mtune=generic -mavx2 -mfma -mf16c -mprfchw
           $<$<C_COMPILER_ID:GNU>:-Wa,>-mbranches-within-32B-boundaries)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  add_instruction_set(avx2 FLAGS ${avx2})
  add_instruction_set(avx_vnni EXTENDS avx2 FLAGS ${avx2} -mavxvnni ${dot})
  add_instruction_set(avx512 FLAGS ${avx512})
  add_instruction_set(avx512_vnni EXTENDS avx512 FLAGS ${avx512} -mavx512vnni ${dot})
  add_instruction_set(avx512_bf16 EXTENDS avx512 FLAGS ${avx512} -mavx512bf16
                      DEFINES DG_SIMD_BF16 KERNELS floats.c bfloat16.c)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  add_instruction_set(neon)
  add_instruction_set(neon_dot EXTENDS neon FLAGS -march=armv8.2-a+dotprod ${dot})
  add_instruction_set(neon_i8mm EXTENDS neon FLAGS -march=armv8.2-a+i8mm
                      DEFINES DG_SIMD_I8MM KERNELS int8.c int8_rows.c)
endif()

if(DOUGONG_KERNELS_ONLY)
  return()
endif()

pkg_check_modules(jansson REQUIRED IMPORTED_TARGET GLOBAL jansson)
find_library(NANOPB_LIBRARY protobuf-nanopb REQUIRED)

# Each JSON file in target/ becomes an array of bytes: rules.json is dg_rules_json.
file(GLOB target_data CONFIGURE_DEPENDS target/*.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${target_data})
foreach(path ${target_data})
  cmake_path(GET path STEM name)
  file(READ ${path} bytes HEX)
  string(REGEX REPLACE ".." "0x\\0," bytes ${bytes})
  string(APPEND arrays "static const unsigned char dg_${name}_json[] = {${bytes}};\n")
endforeach()
file(CONFIGURE OUTPUT generated/target/embedded.h CONTENT "${arrays}")

file(GLOB messaging_sources CONFIGURE_DEPENDS comm/*.c) # comm/mpi/ is a plug-in
file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS
     target/*.c graph/*.c ops/*.c rewrite/*.c passes/*.c spmd/*.c onnx/*.c import/*.c
     runtime/*.c generate/*.c dump/*.c check/*.c describe/*.c api/*.c)
add_library(dougong_objects OBJECT ${messaging_sources} ${compiler_sources})
target_include_directories(dougong_objects SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(GLOB_RECURSE cold_sources CONFIGURE_DEPENDS
     target/*.c ops/contrib/*.c rewrite/*.c passes/*.c spmd/*.c onnx/*.c import/*.c dump/*.c
     check/*.c describe/*.c api/verify/*.c api/same_model.c)
set_source_files_properties(${cold_sources} PROPERTIES COMPILE_OPTIONS "${small}")
target_compile_definitions(dougong_objects PRIVATE DG_VERSION="${PROJECT_VERSION}")
target_link_libraries(dougong_objects PUBLIC dougong_kernels PkgConfig::jansson ${NANOPB_LIBRARY}
                                             ${CMAKE_DL_LIBS})

# For the tests, which also reach what the shared library hides.
add_library(dougong_internal STATIC)
target_link_libraries(dougong_internal PUBLIC dougong_objects)

add_library(dougong SHARED)
target_link_libraries(dougong PRIVATE dougong_objects)
target_include_directories(dougong INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_options(dougong PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                                    LINKER:-z,nodelete) # the pool's threads outlive a dlclose
set_target_properties(dougong PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                                         LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                         BUILD_RPATH $ORIGIN INSTALL_RPATH $ORIGIN) # for plug-ins

if(MPI_FOUND)
  add_subdirectory(comm/mpi)
endif()
