add_executable(run_model run_model.c)
target_link_libraries(run_model PRIVATE dougong)

add_test(NAME run_model COMMAND run_model ${CMAKE_CURRENT_SOURCE_DIR}/sorter.onnx)
set_tests_properties(run_model PROPERTIES PASS_REGULAR_EXPRESSION "^1 1 2 3 4 5 6 9\n$")

add_executable(generate_tokens generate_tokens.c)
target_link_libraries(generate_tokens PRIVATE dougong)

add_executable(generate_on_mesh generate_on_mesh.c)
target_link_libraries(generate_on_mesh PRIVATE dougong)

add_executable(run_on_mesh run_on_mesh.c)
target_link_libraries(run_on_mesh PRIVATE dougong)

add_executable(run_as_onnxruntime run_as_onnxruntime.c)
target_link_libraries(run_as_onnxruntime PRIVATE dougong_ort)
