# AscendCL and aclnn on the CPU. It sees only Dougong's public interface.
file(GLOB sources CONFIGURE_DEPENDS *.c operators/*.c)
add_library(dougong_acl SHARED ${sources})
target_link_libraries(dougong_acl PRIVATE dougong Threads::Threads)

# The headers have CANN's names, so they are installed where only those who ask will find them.
set(acl_includedir ${CMAKE_INSTALL_INCLUDEDIR}/dougong-acl)
target_include_directories(dougong_acl PRIVATE .
                                       PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                              $<INSTALL_INTERFACE:${acl_includedir}>)
set_target_properties(dougong_acl PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0 EXPORT_NAME acl
                                             LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                             INSTALL_RPATH $ORIGIN)
install(TARGETS dougong_acl EXPORT dougong)
install(DIRECTORY include/ DESTINATION ${acl_includedir})
