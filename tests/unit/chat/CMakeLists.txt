headrace_test(chat SOURCES draft_head_test.cpp outline_test.cpp presets_test.cpp prompt_test.cpp reply_test.cpp
  call_test.cpp steering_test.cpp LINK headrace_chat)
