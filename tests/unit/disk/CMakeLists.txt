headrace_test(disk SOURCES fingerprint_test.cpp store_test.cpp LINK headrace_engine random_model)
