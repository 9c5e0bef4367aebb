pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

include(jinja/sources.cmake OPTIONAL)

headrace_layer(text
  SOURCES utf8.cpp ${jinja_sources}
  USES base
  PRIVATE PkgConfig::PCRE2 PkgConfig::UTF8PROC)
