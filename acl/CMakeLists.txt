# AscendCL and aclnn on the CPU. It sees only Dougong's public interface.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)

# The table gives the operators' headers and entry points. See docs/internals/aclnn-table.md.
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(GLOB table CONFIGURE_DEPENDS table/* ${PROJECT_SOURCE_DIR}/tools/aclnn_table/*.py)
add_custom_command(
  OUTPUT ${generated}/table.c ${generated}/calls.h
  COMMAND ${Python_EXECUTABLE} -B -m aclnn_table ${CMAKE_CURRENT_SOURCE_DIR} ${generated}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tools
  DEPENDS ${table} interpreter/functions.h
  COMMENT "Compiling the table of aclnn APIs"
  VERBATIM)

file(GLOB sources CONFIGURE_DEPENDS *.c interpreter/*.c operators/*.c)
add_library(dougong_acl SHARED ${sources} ${generated}/table.c ${generated}/calls.h)
target_link_libraries(dougong_acl PRIVATE dougong Threads::Threads m)

# The headers have CANN's names, so they are installed where only those who ask will find them.
set(acl_includedir ${CMAKE_INSTALL_INCLUDEDIR}/dougong-acl)
target_include_directories(dougong_acl PRIVATE . ${generated}
                                       PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                              $<BUILD_INTERFACE:${generated}/include>
                                              $<INSTALL_INTERFACE:${acl_includedir}>
                                              # Programs also leave out the folder.
                                              $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include/aclnnop>
                                              $<BUILD_INTERFACE:${generated}/include/aclnnop>
                                              $<INSTALL_INTERFACE:${acl_includedir}/aclnnop>)
set_target_properties(dougong_acl PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0 EXPORT_NAME acl
                                             LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                             INSTALL_RPATH $ORIGIN)
install(TARGETS dougong_acl EXPORT dougong)
install(DIRECTORY include/ ${generated}/include/ DESTINATION ${acl_includedir})
install(FILES ${PROJECT_SOURCE_DIR}/docs/ascend/aclnn-apis.md TYPE DOC)
