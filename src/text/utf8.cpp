#include "text/utf8.h"

#include <utility>

namespace headrace::text {
namespace {

using Status = Utf8Sequence::Status;

// Appends the repaired text, and returns the cut-off sequence that it ends in, if any.
std::string_view repair_into(std::string_view bytes, std::string& out) {
  while (true) {
    const std::size_t valid = valid_utf8_size(bytes);
    out += bytes.substr(0, valid);
    bytes.remove_prefix(valid);
    if (bytes.empty()) return bytes;
    const Utf8Sequence broken = first_utf8_sequence(bytes);
    if (broken.status == Status::cut_off) return bytes;
    append_utf8(kReplacementCharacter, out);
    bytes.remove_prefix(broken.size);
  }
}

}  // namespace

Utf8Sequence first_utf8_sequence(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return {lead, 1, Status::valid};
  if (lead < 0xC2 || lead > 0xF4) return {kReplacementCharacter, 1, Status::invalid};

  std::uint8_t size = 2;
  if (lead >= 0xE0) size = lead < 0xF0 ? 3 : 4;
  // The second byte's range is what rules out overlong forms, surrogates and values too large.
  unsigned low = 0x80;
  unsigned high = 0xBF;
  if (lead == 0xE0) low = 0xA0;
  if (lead == 0xED) high = 0x9F;
  if (lead == 0xF0) low = 0x90;
  if (lead == 0xF4) high = 0x8F;

  char32_t code_point = lead & (0x7FU >> size);
  for (std::uint8_t i = 1; i < size; ++i) {
    if (i == bytes.size()) return {kReplacementCharacter, i, Status::cut_off};
    const auto next = static_cast<unsigned char>(bytes[i]);
    if (next < low || next > high) return {kReplacementCharacter, i, Status::invalid};
    code_point = (code_point << 6) | (next & 0x3FU);
    low = 0x80;
    high = 0xBF;
  }
  return {code_point, size, Status::valid};
}

void append_utf8(char32_t code_point, std::string& out) {
  if (code_point < 0x80) {
    out += static_cast<char>(code_point);
    return;
  }
  int trailing = 1;
  if (code_point >= 0x800) trailing = code_point < 0x10000 ? 2 : 3;
  out += static_cast<char>((0xFF80U >> trailing) | (code_point >> (6 * trailing)));
  while (trailing-- > 0) out += static_cast<char>(0x80U | ((code_point >> (6 * trailing)) & 0x3FU));
}

std::size_t valid_utf8_size(std::string_view bytes) {
  std::size_t size = 0;
  while (size < bytes.size()) {
    const Utf8Sequence next = first_utf8_sequence(bytes.substr(size));
    if (next.status != Status::valid) break;
    size += next.size;
  }
  return size;
}

std::string repair_utf8(std::string_view bytes) {
  std::string out;
  if (!repair_into(bytes, out).empty()) append_utf8(kReplacementCharacter, out);
  return out;
}

std::string Utf8Decoder::feed(std::string_view bytes) {
  held_ += bytes;
  std::string out;
  held_.erase(0, held_.size() - repair_into(held_, out).size());
  return out;
}

std::string Utf8Decoder::finish() { return repair_utf8(std::exchange(held_, {})); }

}  // namespace headrace::text
