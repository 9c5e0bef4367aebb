// The printable characters in which a byte-level vocabulary spells its 256 bytes.
#pragma once

#include <string>
#include <string_view>

namespace headrace::text {

// Appends the bytes that `spelling` stands for. Returns false, with `out` as it was, if it has a
// character from outside the alphabet.
bool append_spelled_bytes(std::string_view spelling, std::string& out);

}  // namespace headrace::text
