headrace_test(checkpoint
  SOURCES
    audit_test.cpp
    files_test.cpp
    gguf_test.cpp
    head_search_test.cpp
    head_values_test.cpp
    hf_test.cpp
    samples_test.cpp
    tiny.cpp
    tiny_head.cpp
  LINK headrace_checkpoint)

add_executable(decode_weights decode_weights.cpp)
target_link_libraries(decode_weights PRIVATE headrace_checkpoint)
set_target_properties(decode_weights PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
