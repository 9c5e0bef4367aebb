headrace_test(chat SOURCES prompt_test.cpp reply_test.cpp LINK headrace_chat)
