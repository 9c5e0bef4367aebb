pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

include(grammar/sources.cmake)
include(jinja/sources.cmake OPTIONAL)

headrace_layer(text
  SOURCES
    added_tokens.cpp bpe.cpp byte_alphabet.cpp split_pattern.cpp tokenizer.cpp tokenizer_folder.cpp
    tokenizer_gguf.cpp unicode.cpp utf8.cpp json_text.cpp vocabulary.cpp ${grammar_sources} ${jinja_sources}
  USES base
  PRIVATE PkgConfig::PCRE2 PkgConfig::UTF8PROC)
