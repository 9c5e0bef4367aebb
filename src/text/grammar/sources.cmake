set(grammar_sources
  call_rules.cpp char_set.cpp compiler.cpp dfa.cpp formats.cpp json_rules.cpp lexeme.cpp
  matcher.cpp nfa.cpp numbers.cpp parser.cpp planner.cpp regex.cpp rules.cpp schema.cpp shape.cpp
  token_groups.cpp token_index.cpp token_trie.cpp)
list(TRANSFORM grammar_sources PREPEND grammar/)
