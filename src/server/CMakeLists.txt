find_package(Boost 1.74 REQUIRED CONFIG)

headrace_layer(server
  SOURCES access.cpp api.cpp field.cpp http.cpp openai_reply.cpp openai_request.cpp
  USES base text chat
  PRIVATE Boost::headers)
