// Python's string operations. Every byte of a result keeps the origin of the byte that it came
// from.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/characters.h"
#include "text/jinja/limits.h"
#include "text/jinja/text.h"

namespace headrace::text::jinja {

enum class Side : std::uint8_t { left, right, both };

inline constexpr std::size_t kUnlimited = Text::kNowhere;

std::size_t count_characters(std::string_view text);

// The byte offset of character `index`, or the text's size if it has no more characters than that.
std::size_t offset_of_character(std::string_view text, std::size_t index);

// The byte offset of the first or last match, or Text::kNowhere. Takes linear time at worst.
std::size_t find(std::string_view text, std::string_view needle, Side from = Side::left);

// Without `characters`, strips whitespace.
Text strip(const Text& text, Side side, const std::optional<Text>& characters = {});

// Without `separator`, splits at stretches of whitespace.
std::vector<Text> split(Text text, const std::optional<Text>& separator, std::size_t max_splits,
                        Side from);
std::vector<Text> split_lines(Text text, bool keep_ends);

Text replace(Text text, const Text& old, const Text& replacement, std::size_t max_count);

Text lower(const Text& text);
Text upper(const Text& text);
Text capitalize(const Text& text);
Text title(const Text& text);

// Jinja's title filter, which starts a word only after a space, a hyphen or an opening bracket.
Text title_words(const Text& text);

// Whether some character has a case, and all that do pass `test`.
bool all_cased(std::string_view text, bool (*test)(char32_t));

Text escape_html(const Text& text);

// The start of a text of any length, for a message.
std::string excerpt(std::string_view text);

// Appends `text` to `out` with its characters respelled. `respell(code, offset, spelling)` appends
// a new spelling and returns true, or returns false to keep the character.
template <class Respell>
void append_respelled(Text& out, const Text& text, const Respell& respell) {
  constexpr std::size_t kBatchBytes = 4096;
  const std::string_view bytes = text.view();
  std::string batch;
  text.for_each_run([&](const Run& run) {
    for (std::size_t offset = run.begin; offset < run.end;) {
      const Character character = first_character(bytes.substr(offset, run.end - offset));
      if (!respell(character.code, offset, batch)) {
        for (const char byte : bytes.substr(offset, character.size)) batch += byte;
      }
      offset += character.size;
      if (offset == run.end || batch.size() >= kBatchBytes) {
        spend_bytes(2 * batch.size());  // Slower than a plain copy.
        out.append(batch, run.origin);
        batch.clear();
      }
    }
  });
}

}  // namespace headrace::text::jinja
