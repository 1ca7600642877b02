# Reads the definitions of the passes and operators, which the shared library hides.
add_executable(generate_docs generate_docs.c markdown.c)
target_link_libraries(generate_docs PRIVATE dougong_internal)
