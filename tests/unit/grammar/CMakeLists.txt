headrace_test(grammar SOURCES grammar_test.cpp LINK headrace_text)

# Optimised, unlike other drivers, as benchmarks/masks.py takes its timings.
add_executable(grammar_driver driver.cpp)
target_link_libraries(grammar_driver PRIVATE headrace_text)
set_target_properties(grammar_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
