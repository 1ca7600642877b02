# The loops that measure the machine's limits, with the flags of each of the kernels' sets.
add_library(probes MODULE isa.c)
target_link_libraries(probes PRIVATE dougong_kernels)
set_target_properties(probes PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

get_property(instruction_sets GLOBAL PROPERTY DOUGONG_INSTRUCTION_SETS)
foreach(name ${instruction_sets})
  add_library(probes_${name} OBJECT loops.c)
  foreach(property INCLUDE_DIRECTORIES COMPILE_DEFINITIONS COMPILE_OPTIONS)
    set_property(TARGET probes_${name} PROPERTY ${property}
                 $<TARGET_PROPERTY:dougong_${name},${property}>)
  endforeach()
  target_link_libraries(probes PRIVATE probes_${name})
endforeach()

# Calls through each C interface. ONNX Runtime's table comes from its caller, of either library.
add_library(callers MODULE callers.c)
target_include_directories(callers PRIVATE ${PROJECT_SOURCE_DIR}/ort/interface)
target_link_libraries(callers PRIVATE dougong dougong_acl)
set_target_properties(callers PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
