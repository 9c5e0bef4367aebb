#include "server/custom_input.h"

#include <nlohmann/json.hpp>

#include <charconv>

#include "base/error.h"
#include "base/json.h"
#include "text/utf8.h"

namespace headrace::server {
namespace {

constexpr std::size_t kUnitBytes = 6;  // Of a \u escape.

// Where the parameter's string starts, or 0 if the arguments do not begin with it.
std::size_t value_start(std::string_view arguments) {
  const std::string key = fmt::format("\"{}\"", kCustomParameter);
  std::size_t at = 0;
  for (const std::string_view token : {"{", key.c_str(), ":", "\""}) {
    at = arguments.find_first_not_of(" \t\r\n", at);
    if (at == std::string_view::npos || !arguments.substr(at).starts_with(token)) return 0;
    at += token.size();
  }
  return at;
}

char32_t code_unit(std::string_view escape) {
  std::uint16_t unit = text::kReplacementCharacter;
  std::from_chars(&escape[2], &escape[2] + 4, unit, 16);
  return unit;
}

// Appends what the escape at the start stands for. Returns its size, or 0 if it is not whole yet.
std::size_t unescape(std::string_view rest, std::string& out) {
  if (rest.size() < 2) return 0;
  if (rest[1] != 'u') {
    const std::size_t control = std::string_view("bfnrt").find(rest[1]);
    out += control == std::string_view::npos ? rest[1] : "\b\f\n\r\t"[control];
    return 2;
  }
  if (rest.size() < kUnitBytes) return 0;
  const char32_t unit = code_unit(rest);
  const std::string_view next = rest.substr(kUnitBytes, kUnitBytes);
  if (unit >> 10 == 0xD800 >> 10 && std::string_view("\\u").starts_with(next.substr(0, 2))) {
    if (next.size() < kUnitBytes) return 0;
    if (const char32_t low = code_unit(next); low >> 10 == 0xDC00 >> 10) {
      text::append_utf8(0x10000 + ((unit & 0x3FF) << 10) + (low & 0x3FF), out);
      return 2 * kUnitBytes;
    }
  }
  text::append_utf8(unit >> 11 == 0xD800 >> 11 ? text::kReplacementCharacter : unit, out);
  return kUnitBytes;
}

}  // namespace

std::string CustomInput::feed(std::string_view piece) {
  arguments_ += piece;
  if (read_ == 0) read_ = value_start(arguments_);
  std::string input;
  while (read_ != 0 && read_ < arguments_.size() && arguments_[read_] != '"') {
    if (arguments_[read_] != '\\') {
      input += arguments_[read_++];
      continue;
    }
    const std::size_t size = unescape(std::string_view(arguments_).substr(read_), input);
    if (size == 0) break;
    read_ += size;
  }
  return input;
}

std::string CustomInput::finish() const {
  if (read_ != 0) return {};
  Json arguments;
  try {
    arguments = parse_json(arguments_, "the arguments");
  } catch (const Error&) {
    return {};  // The call was cut off.
  }
  std::string longest;
  for (const auto& member : arguments.items()) {
    const Json& value = member.value();
    std::string text = value.is_string() ? value.get<std::string>() : value.dump();
    if (member.key() == kCustomParameter) return text;
    if (text.size() > longest.size()) longest = std::move(text);
  }
  return longest;
}

}  // namespace headrace::server
