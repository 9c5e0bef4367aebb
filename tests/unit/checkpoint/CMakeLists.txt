headrace_test(checkpoint
  SOURCES
    files_test.cpp
    gguf_test.cpp
    head_search_test.cpp
    head_values_test.cpp
    hf_test.cpp
    samples_test.cpp
    tiny.cpp
    tiny_head.cpp
  LINK headrace_checkpoint)
