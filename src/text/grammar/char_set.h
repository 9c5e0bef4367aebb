#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

namespace headrace::text::grammar {

inline constexpr char32_t kLastCharacter = 0x10FFFF;

// A set of Unicode scalar values: it never holds a surrogate.
class CharSet {
 public:
  struct Range {
    char32_t first;
    char32_t last;
  };

  CharSet() = default;
  explicit CharSet(std::vector<Range> ranges);
  CharSet(std::initializer_list<Range> ranges) : CharSet(std::vector<Range>(ranges)) {}

  static CharSet all() { return {{0, kLastCharacter}}; }

  // A general category, such as "Lu", or a family of them, such as "L". Empty for any other name.
  static CharSet category(std::string_view name);

  CharSet operator|(const CharSet& other) const;
  CharSet operator&(const CharSet& other) const { return ~(~*this | ~other); }
  CharSet operator~() const;

  // In order, with gaps between them.
  const std::vector<Range>& ranges() const { return ranges_; }

 private:
  std::vector<Range> ranges_;
};

}  // namespace headrace::text::grammar
