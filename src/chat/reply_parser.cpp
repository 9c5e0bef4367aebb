#include "chat/reply_parser.h"

namespace headrace::chat {
namespace {

bool is_line_end(char byte) { return byte == '\n' || byte == '\r'; }

bool is_space(char byte) { return byte == ' ' || byte == '\t' || is_line_end(byte); }

}  // namespace

ReplyParser::ReplyParser(ReplyStart start)
    : state_(start == ReplyStart::undecided   ? State::undecided
             : start == ReplyStart::reasoning ? State::thought_start
                                              : State::answer) {}

void ReplyParser::feed(std::string_view output, ReplyText& out) {
  for (const char byte : output) {
    if (state_ == State::undecided) {
      read_undecided(byte, out);
    } else if (in_thought()) {
      read_thought(byte, out);
    } else if (state_ == State::answer || !is_line_end(byte)) {
      state_ = State::answer;
      out.content += byte;
    }
  }
}

void ReplyParser::finish(ReplyText& out) {
  if (state_ == State::undecided) {
    release(out.content);
  } else if (matched_ > 0) {
    release(out.reasoning);
  }
}

void ReplyParser::read_undecided(char byte, ReplyText& out) {
  if (byte == kThinkOpen[matched_]) {
    match(byte, kThinkOpen, State::thought_start);
    return;
  }
  held_ += byte;
  if (matched_ > 0 || !is_space(byte)) {
    release(out.content);
    state_ = State::answer;
  }
}

void ReplyParser::read_thought(char byte, ReplyText& out) {
  if (state_ == State::thought_start && is_space(byte)) return;
  state_ = State::thought;
  // The tag's first byte does not recur in it, so a failed match cannot hide the start of another.
  if (matched_ > 0 && byte != kThinkClose[matched_]) release(out.reasoning);
  if (byte == kThinkClose[matched_]) {
    match(byte, kThinkClose, State::answer_start);
    return;
  }
  held_ += byte;
  if (!is_space(byte)) release(out.reasoning);
}

void ReplyParser::match(char byte, std::string_view tag, State after) {
  held_ += byte;
  if (++matched_ < tag.size()) return;
  held_.clear();
  matched_ = 0;
  state_ = after;
}

void ReplyParser::release(std::string& out) {
  out += held_;
  held_.clear();
  matched_ = 0;
}

}  // namespace headrace::chat
