#include "text/tokenizer.h"

#include <array>
#include <utility>

#include "base/error.h"
#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/split_pattern.h"
#include "text/unicode.h"
#include "text/utf8.h"
#include "text/vocabulary.h"

namespace headrace::text {
namespace {

enum class Kind : std::uint8_t { ordinary, added, special };

constexpr std::size_t kMaxSplitPatterns = 32;

// One call of encode.
struct Encoding {
  std::string_view text;
  Protection protection;
  SplitPattern::Scratch split_scratch;
  Bpe::Scratch bpe_scratch;
  std::vector<Token> tokens;
  std::size_t most_tokens;

  void check_room(std::size_t more) const {
    if (tokens.size() + more > most_tokens) throw TooManyTokens(most_tokens);
  }
};

}  // namespace

// The stages of encoding, each of which hands what it leaves to the next.
struct Tokenizer::Parts {
  explicit Parts(const TokenizerSpec& spec)
      : vocabulary(spec),
        bpe(spec, vocabulary),
        matchers{AddedTokenMatcher(spec.added_tokens, false),
                 AddedTokenMatcher(spec.added_tokens, true)},
        kinds(vocabulary.size(), Kind::ordinary),
        prefix(spec.prefix),
        suffix(spec.suffix),
        nfc(spec.nfc),
        ignore_merges(spec.ignore_merges) {
    for (const AddedToken& token : spec.added_tokens) {
      kinds[token.id] = token.special ? Kind::special : Kind::added;
    }
    if (spec.split_patterns.size() > kMaxSplitPatterns) {
      fail("{}: the pre-tokeniser has {} steps, expected at most {}", spec.source,
           spec.split_patterns.size(), kMaxSplitPatterns);
    }
    for (const std::string& pattern : spec.split_patterns) {
      patterns.emplace_back(pattern, spec.source);
    }
    for (const std::vector<Token>* around : {&prefix, &suffix}) {
      for (const Token token : *around) {
        if (!vocabulary.bytes(token).empty()) continue;
        fail("{}: id {} is to be added to every text, but is not a token", spec.source, token);
      }
    }
  }

  Kind kind(Token token) const {
    return token >= 0 && std::cmp_less(token, kinds.size()) ? kinds[token] : Kind::ordinary;
  }

  void cut_added_tokens(std::size_t pass, std::size_t begin, std::size_t end,
                        Encoding& encoding) const {
    if (pass == matchers.size()) {
      normalize(encoding.text.substr(begin, end - begin), encoding);
      return;
    }
    while (const auto match = matchers[pass].find(encoding.text, begin, end, encoding.protection)) {
      cut_added_tokens(pass + 1, begin, match->begin, encoding);
      encoding.tokens.push_back(match->token);
      begin = match->end;
    }
    cut_added_tokens(pass + 1, begin, end, encoding);
  }

  // NFC and the patterns are defined on characters, so a broken sequence is a piece of its own.
  void normalize(std::string_view text, Encoding& encoding) const {
    while (!text.empty()) {
      const std::string_view valid = text.substr(0, valid_utf8_size(text));
      if (valid.empty()) {
        const std::size_t broken = first_utf8_sequence(text).size;
        merge(text.substr(0, broken), encoding);
        text.remove_prefix(broken);
        continue;
      }
      split(0, nfc ? std::string_view(to_nfc(valid)) : valid, encoding);
      text.remove_prefix(valid.size());
    }
  }

  void split(std::size_t step, std::string_view text, Encoding& encoding) const {
    if (text.empty()) return;
    if (step == patterns.size()) {
      merge(text, encoding);
      return;
    }
    for (std::size_t at = 0; at < text.size();) {
      const auto [begin, end] = patterns[step].find(text, at, encoding.split_scratch);
      split(step + 1, text.substr(at, begin - at), encoding);
      split(step + 1, text.substr(begin, end - begin), encoding);
      at = end;
    }
  }

  void merge(std::string_view piece, Encoding& encoding) const {
    // One piece can be the whole text, and merging takes thirty times its size in memory.
    encoding.check_room(bpe.fewest_tokens(piece));
    const std::optional<Token> whole = ignore_merges ? vocabulary.find(piece) : std::nullopt;
    // An added token's spelling gets this far only where it must stay text.
    if (whole && kind(*whole) == Kind::ordinary) {
      encoding.tokens.push_back(*whole);
    } else {
      bpe.encode(piece, encoding.bpe_scratch, encoding.tokens);
    }
  }

  Vocabulary vocabulary;
  Bpe bpe;
  std::array<AddedTokenMatcher, 2> matchers;
  std::vector<SplitPattern> patterns;
  std::vector<Kind> kinds;
  std::vector<Token> prefix;
  std::vector<Token> suffix;
  bool nfc;
  bool ignore_merges;
};

Tokenizer::Tokenizer(const TokenizerSpec& spec) : parts_(std::make_unique<Parts>(spec)) {}
Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;
Tokenizer::~Tokenizer() = default;

std::vector<Token> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  if (text.size() > kMaxEncodeBytes) {
    fail("the text has {} bytes, expected at most {}", text.size(), kMaxEncodeBytes);
  }
  Encoding encoding{.text = text,
                    .protection = Protection(options),
                    .split_scratch = SplitPattern::Scratch(text.size()),
                    .bpe_scratch = {},
                    .tokens = {},
                    .most_tokens = options.most_tokens};
  std::vector<Token>& tokens = encoding.tokens;
  if (options.add_special) tokens = parts_->prefix;
  parts_->cut_added_tokens(0, 0, text.size(), encoding);
  if (options.add_special) {
    tokens.insert(tokens.end(), parts_->suffix.begin(), parts_->suffix.end());
  }
  encoding.check_room(0);
  return std::move(tokens);
}

std::string Tokenizer::decode(std::span<const Token> tokens, bool skip_special) const {
  std::string joined;
  for (const Token token : tokens) {
    if (!skip_special || !is_special(token)) joined += bytes(token);
  }
  return repair_utf8(joined);
}

std::string_view Tokenizer::bytes(Token token) const { return parts_->vocabulary.bytes(token); }

bool Tokenizer::is_added(Token token) const { return parts_->kind(token) != Kind::ordinary; }

bool Tokenizer::is_special(Token token) const { return parts_->kind(token) == Kind::special; }

std::optional<Token> Tokenizer::find(std::string_view bytes) const {
  for (const AddedTokenMatcher& matcher : parts_->matchers) {
    if (const std::optional<Token> token = matcher.find_exactly(bytes)) return token;
  }
  return parts_->vocabulary.find(bytes);
}

std::size_t Tokenizer::size() const { return parts_->vocabulary.size(); }

}  // namespace headrace::text
