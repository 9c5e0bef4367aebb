headrace_layer(base
  SOURCES file.cpp json.cpp log.cpp memory.cpp portable_math.cpp progress.cpp system.cpp thread_pool.cpp
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE spdlog::spdlog)
