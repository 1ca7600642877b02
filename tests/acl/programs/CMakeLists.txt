cmake_minimum_required(VERSION 3.20)
project(acl_programs C CXX)

find_package(dougong REQUIRED)
find_package(Threads REQUIRED)
enable_testing()

set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 14)
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON) # so that the headers' own warnings show
add_compile_options(-Wall -Wextra -Wpedantic $<$<BOOL:${WERROR}>:-Werror>)

# Each header compiles alone, in both languages, and declares printf. The operators' headers come
# from one template, so those of one letter stand for all.
get_target_property(include_dirs dougong::acl INTERFACE_INCLUDE_DIRECTORIES)
list(GET include_dirs 0 include_dir)
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${include_dir} ${include_dir}/*.h)
list(FILTER headers EXCLUDE REGEX level2/)
list(FILTER headers EXCLUDE REGEX "aclnnop/(level2/)?aclnn_[^u]")
foreach(header ${headers})
  foreach(language c cpp)
    file(CONFIGURE OUTPUT alone/${header}.${language}
         CONTENT "#include \"${header}\"\nint show(void) { return printf(\"%d\", ACL_FLOAT); }\n")
    list(APPEND alone ${PROJECT_BINARY_DIR}/alone/${header}.${language})
  endforeach()
endforeach()
add_library(headers_alone OBJECT ${alone})
target_link_libraries(headers_alone PRIVATE dougong::acl)

add_library(harness OBJECT harness.cpp experts.cpp)
target_compile_options(harness PUBLIC -fsanitize=${SANITIZE} -fno-sanitize-recover=all)
target_link_options(harness PUBLIC -fsanitize=${SANITIZE})
target_link_libraries(harness PUBLIC dougong::acl Threads::Threads)

file(GLOB programs CONFIGURE_DEPENDS test_*.cpp)
foreach(source ${programs})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE harness)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
