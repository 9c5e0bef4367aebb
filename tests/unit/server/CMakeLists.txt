headrace_test(server SOURCES custom_input_test.cpp LINK headrace_server)
