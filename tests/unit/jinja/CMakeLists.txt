headrace_test(jinja SOURCES template_test.cpp LINK headrace_text)

add_executable(jinja_render render_main.cpp)
target_link_libraries(jinja_render PRIVATE headrace_text)
target_compile_options(jinja_render PRIVATE -O0)
set_target_properties(jinja_render PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
