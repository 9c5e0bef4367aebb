headrace_test(thinning SOURCES thinning_test.cpp LINK random_model headrace_chat)

add_executable(importance_driver driver.cpp)
target_link_libraries(importance_driver PRIVATE headrace_engine)
target_compile_options(importance_driver PRIVATE -O0)
set_target_properties(importance_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
