// Scripted output for the parser.
#pragma once

#include <ostream>
#include <random>
#include <string>
#include <vector>

#include "chat/reply_parser.h"

namespace headrace::chat {

using Pieces = std::vector<std::string>;

inline std::ostream& operator<<(std::ostream& out, const CallText& call) {
  return out << call.index << ' ' << call.name.value_or("") << call.arguments
             << (call.ends ? ";" : "");
}

inline std::ostream& operator<<(std::ostream& out, const ReplyText& text) {
  out << '[' << text.reasoning << "][" << text.content << ']';
  for (const CallText& call : text.calls) out << ' ' << call;
  return out;
}

inline std::string random_text(std::mt19937& random, const Pieces& alphabet, std::size_t most) {
  std::string text;
  for (std::size_t n = random() % (most + 1); n > 0; --n)
    text += alphabet[random() % alphabet.size()];
  return text;
}

inline Pieces random_cut(std::mt19937& random, const std::string& text) {
  Pieces pieces;
  for (std::size_t at = 0; at < text.size(); at += pieces.back().size()) {
    pieces.push_back(text.substr(at, random() % 6));
  }
  return pieces;
}

inline ReplyText parse(const ReplySyntax& syntax, const Pieces& pieces, bool ended = true) {
  ReplyParser parser(syntax);
  ReplyText whole;
  for (const std::string& piece : pieces) {
    for (const ReplyText& text : parser.feed(piece)) whole.append(text);
  }
  for (const ReplyText& text : parser.finish(ended)) whole.append(text);
  return whole;
}

}  // namespace headrace::chat
