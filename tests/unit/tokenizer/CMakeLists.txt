headrace_test(tokenizer SOURCES tokenizer_test.cpp utf8_test.cpp LINK headrace_text)

add_executable(tokenizer_driver driver.cpp)
target_link_libraries(tokenizer_driver PRIVATE headrace_text)
target_compile_options(tokenizer_driver PRIVATE -O0)
set_target_properties(tokenizer_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
