// Text to tokens and back, with the results of the `tokenizers` library.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/token.h"
#include "text/tokenizer_spec.h"

namespace headrace::text {

inline constexpr std::size_t kMaxEncodeBytes = std::size_t{256} << 20;
inline constexpr std::size_t kAnyTokenCount = std::numeric_limits<std::size_t>::max();

// Which added tokens stay ordinary text in a range.
enum class Protect : std::uint8_t {
  special,    // <|im_end|> does; <think> is still matched.
  all_added,  // Both do.
};

// Bytes [begin, end) of a text. A spelling that has even one byte inside is not matched. A range
// does nothing else: the text is not cut at its edges.
struct ProtectedRange {
  std::size_t begin = 0;
  std::size_t end = 0;
  Protect protect = Protect::all_added;
};

struct EncodeOptions {
  bool add_special = false;   // Puts the tokenizer's BOS and the like around the text.
  bool parse_special = true;  // If false, all of the text is under Protect::special.
  std::span<const ProtectedRange> protected_ranges = {};  // In any order; they may overlap.
  std::size_t most_tokens = kAnyTokenCount;
  // Gets the byte at which each token starts. Where NFC changed the text, it is right to the word.
  std::vector<std::uint32_t>* starts = nullptr;
};

// Thrown as soon as a text is sure to pass EncodeOptions::most_tokens.
class TooManyTokens : public Error {
 public:
  explicit TooManyTokens(std::size_t most_tokens)
      : Error(fmt::format("the text has more than {} tokens", most_tokens)), most(most_tokens) {}

  std::size_t most;
};

// Immutable, so any number of threads may share one.
class Tokenizer {
 public:
  // Throws an Error that names spec.source if the spec contradicts itself.
  explicit Tokenizer(const TokenizerSpec& spec);
  Tokenizer(Tokenizer&&) noexcept;
  Tokenizer& operator=(Tokenizer&&) noexcept;
  ~Tokenizer();

  // Takes any bytes, in time close to linear. Those that are not UTF-8 are encoded as they are.
  std::vector<Token> encode(std::string_view text, const EncodeOptions& options = {}) const;

  // The tokens' bytes, joined and then repaired to UTF-8.
  std::string decode(std::span<const Token> tokens, bool skip_special = false) const;

  // May begin or end inside a UTF-8 sequence. Empty for an id that is not a token.
  std::string_view bytes(Token token) const;

  bool is_added(Token token) const;
  bool is_special(Token token) const;

  // The token that has exactly these bytes; an added token if there are two.
  std::optional<Token> find(std::string_view bytes) const;

  // One past the last token. A model may have more rows than this; they are padding.
  std::size_t size() const;

 private:
  struct Parts;
  std::unique_ptr<const Parts> parts_;
};

}  // namespace headrace::text
