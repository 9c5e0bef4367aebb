headrace_layer(chat
  SOURCES conversation.cpp history.cpp infill.cpp presets.cpp template_input.cpp
          draft_head.cpp model.cpp options.cpp outline.cpp prompt.cpp reply.cpp reply_parser.cpp
          reply_writer.cpp stop_matcher.cpp
          call_scanner.cpp call_values.cpp literal.cpp loop_watch.cpp reply_scanner.cpp
          audit.cpp sanity_probe.cpp
          steering.cpp steering_rules.cpp draft_translator.cpp spec_prefill.cpp
  USES base text checkpoint engine)
