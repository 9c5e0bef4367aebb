headrace_test(quant SOURCES codecs_test.cpp LINK headrace_quant)

add_executable(dequantise dequantise.cpp)
target_link_libraries(dequantise PRIVATE headrace_checkpoint)
set_target_properties(dequantise PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
