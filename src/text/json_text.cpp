#include "text/json_text.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <cstdint>

namespace headrace::text {
namespace {

// One step of a JSON pointer in a URI's fragment.
std::string unescape(std::string_view step) {
  std::string key;
  for (std::size_t i = 0; i < step.size(); ++i) {
    const std::string_view rest = step.substr(i);
    std::uint8_t byte = 0;
    if (rest.starts_with("~0") || rest.starts_with("~1")) {
      key += step[++i] == '0' ? '~' : '/';
    } else if (rest.size() >= 3 && rest[0] == '%' &&
               std::from_chars(rest.data() + 1, rest.data() + 3, byte, 16).ptr == rest.data() + 3) {
      key += static_cast<char>(byte);
      i += 2;
    } else {
      key += rest[0];
    }
  }
  return key;
}

const Json* child(const Json& value, const std::string& key) {
  if (!value.is_array()) {
    const auto found = value.find(key);
    return found == value.end() ? nullptr : &*found;
  }
  std::size_t index = value.size();
  const char* end = key.data() + key.size();
  const bool is_index = std::from_chars(key.data(), end, index).ptr == end;
  return is_index && index < value.size() ? &value[index] : nullptr;
}

}  // namespace

void append_json_escaped(std::string_view text, std::string& out) {
  for (const char byte : text) {
    const std::size_t escape = std::string_view("\"\\\b\f\n\r\t").find(byte);
    if (escape != std::string_view::npos) {
      out += {'\\', "\"\\bfnrt"[escape]};
    } else if (static_cast<std::uint8_t>(byte) < ' ') {
      out += fmt::format("\\u{:04x}", static_cast<int>(byte));
    } else {
      out += byte;
    }
  }
}

std::string json_string(std::string_view text) {
  std::string json = "\"";
  append_json_escaped(text, json);
  json += '"';
  return json;
}

bool is_local_reference(std::string_view reference) {
  return reference == "#" || reference.starts_with("#/");
}

const Json* follow_reference(const Json& root, std::string_view reference, std::size_t& steps) {
  if (!is_local_reference(reference)) return nullptr;
  const Json* target = &root;
  for (reference.remove_prefix(1); !reference.empty() && target != nullptr;) {
    const std::size_t size = std::min(reference.find('/', 1), reference.size());
    steps += 1 + (size + target->size()) / 8;
    target = child(*target, unescape(reference.substr(1, size - 1)));
    reference.remove_prefix(size);
  }
  return target;
}

}  // namespace headrace::text
