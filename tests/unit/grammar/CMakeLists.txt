headrace_test(grammar SOURCES grammar_test.cpp LINK headrace_text)

add_executable(grammar_driver driver.cpp)
target_link_libraries(grammar_driver PRIVATE headrace_text)
target_compile_options(grammar_driver PRIVATE -O0)
set_target_properties(grammar_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
