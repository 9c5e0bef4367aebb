headrace_test(checkpoint
  SOURCES files_test.cpp gguf_test.cpp hf_test.cpp samples_test.cpp tiny.cpp
  LINK headrace_checkpoint)
