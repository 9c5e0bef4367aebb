find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

headrace_layer(hub
  SOURCES cache.cpp download.cpp http.cpp hub.cpp names.cpp remote.cpp selection.cpp settings.cpp
  USES base
  PRIVATE CURL::libcurl OpenSSL::Crypto)
target_compile_definitions(headrace_hub PRIVATE HEADRACE_VERSION="${PROJECT_VERSION}")
