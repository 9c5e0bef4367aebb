headrace_test(convert SOURCES quantiser_test.cpp LINK headrace_convert)
