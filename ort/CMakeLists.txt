# ONNX Runtime's C API, as libonnxruntime.so. It sees only Dougong's public interface.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(dougong_ort SHARED ${sources})
target_link_libraries(dougong_ort PRIVATE dougong PkgConfig::jansson Threads::Threads)
target_compile_definitions(dougong_ort PRIVATE DG_VERSION="${PROJECT_VERSION}")

# No version script: the loader then takes these symbols for whichever release a program asks for.
target_link_options(dougong_ort PRIVATE LINKER:-z,nodelete) # RunAsync's threads outlive a dlclose

# It has ONNX Runtime's name, so it lies where only those who ask will find it.
set_target_properties(dougong_ort PROPERTIES OUTPUT_NAME onnxruntime SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/dougong-ort
                      INSTALL_RPATH $ORIGIN/..)
# ONNX Runtime GenAI looks for it in the Python package `onnxruntime`.
set(capi dougong/_stand_in/onnxruntime/capi)
if(SKBUILD) # a wheel holds no symbolic links
  foreach(name libonnxruntime.so libonnxruntime.so.1)
    install(PROGRAMS $<TARGET_FILE:dougong_ort> DESTINATION dougong/dougong-ort RENAME ${name})
  endforeach()
  install(PROGRAMS $<TARGET_FILE:dougong_ort> DESTINATION ${capi})
  set_target_properties(dougong_ort PROPERTIES BUILD_WITH_INSTALL_RPATH ON
                        INSTALL_RPATH "$ORIGIN/..;$ORIGIN/../../..")
else()
  install(TARGETS dougong_ort DESTINATION ${CMAKE_INSTALL_LIBDIR}/dougong-ort)
  add_custom_command(TARGET dougong_ort POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E make_directory ${PROJECT_BINARY_DIR}/python/${capi}
    COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:dougong_ort> ${PROJECT_BINARY_DIR}/python/${capi}
    VERBATIM)
endif()

# What the example and the tests compile with, in the place of ONNX Runtime's header.
target_include_directories(dougong_ort INTERFACE interface)
