#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "base/token.h"

namespace headrace::text::grammar {

class Grammar;

// What ends a string: in JSON, and in the XML form of a call.
inline constexpr std::string_view kQuote = "\"";
inline constexpr std::string_view kParameterCloser = "\n</parameter>\n";

// Follows one reply through a grammar, on one thread at a time. What it allows depends on nothing
// but the tokens so far, and is never empty.
class Matcher {
 public:
  explicit Matcher(std::shared_ptr<const Grammar> grammar);
  Matcher(Matcher&&) noexcept;
  Matcher& operator=(Matcher&&) noexcept;
  ~Matcher();

  // Clears the bit of each token that may not come next: bit t % 32 of word t / 32, for a span of
  // any length. End tokens stay only if complete(), and after one nothing else does. No other
  // added token stays, but for <tool_call> and </tool_call> where they open and close a call.
  void mask(std::span<std::uint32_t> allowed) const;

  // Whether mask() would keep this token.
  bool allows(Token token) const;

  // Whether the reply may end here.
  bool complete() const;

  // One of the two closers, if the reply is inside a string that may end here. Otherwise empty.
  std::string_view string_closer() const;

  // Only a token that it allows.
  void advance(Token token);

  // Undoes the last `count` calls of advance. It remembers the last 256.
  void roll_back(int count);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace headrace::text::grammar
