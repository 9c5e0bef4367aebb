set(jinja_sources
  access.cpp builtins.cpp characters.cpp expression_parser.cpp filters.cpp formatting.cpp
  functions.cpp interpreter.cpp lexer.cpp limits.cpp methods.cpp operators.cpp parser.cpp
  printing.cpp scopes.cpp sequence_filters.cpp template.cpp tests.cpp text.cpp
  text_operations.cpp tojson.cpp value.cpp)
list(TRANSFORM jinja_sources PREPEND jinja/)
