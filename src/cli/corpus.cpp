#include "cli/corpus.h"

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "text/utf8.h"

namespace headrace::cli {

std::string read_corpus(const std::filesystem::path& path) {
  std::string text = read_text_file(path);
  if (const std::size_t valid = std::min(text::valid_utf8_size(text), text.find('\0'));
      valid < text.size()) {
    const bool utf16 = text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF");
    fail("{}: expected UTF-8 text, found {}; save it as UTF-8", path.string(),
         utf16 ? "UTF-16"
               : fmt::format("the byte {:#04x} on line {}", static_cast<unsigned char>(text[valid]),
                             1 + std::count(text.data(), text.data() + valid, '\n')));
  }
  std::size_t kept = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
  return text;
}

std::vector<std::vector<Token>> cut_into_windows(const text::Tokenizer& tokenizer,
                                                 std::span<const Token> prefix,
                                                 std::string_view text, std::string_view source,
                                                 int size, int most) {
  const int least = std::max(2, static_cast<int>(prefix.size()) + 1);
  if (size < least) fail("a window needs at least {} tokens, not {}", least, size);
  const std::vector<Token> tokens = tokenizer.encode(text);
  std::vector<std::vector<Token>> windows;
  for (std::span rest = tokens;
       std::ssize(prefix) + std::ssize(rest) >= least && std::ssize(windows) < most;) {
    const std::span part = rest.first(std::min(rest.size(), size - prefix.size()));
    windows.emplace_back(prefix.begin(), prefix.end());
    windows.back().insert(windows.back().end(), part.begin(), part.end());
    rest = rest.subspan(part.size());
  }
  if (windows.empty()) {
    fail("{}: expected text of at least {} tokens, found {}", source, least - std::ssize(prefix),
         tokens.size());
  }
  return windows;
}

}  // namespace headrace::cli
