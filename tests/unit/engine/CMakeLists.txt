headrace_test(engine SOURCES engine_test.cpp LINK random_model headrace_engine)
