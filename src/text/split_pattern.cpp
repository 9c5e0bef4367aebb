#include "text/split_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <new>

#include "base/error.h"

namespace headrace::text {
namespace {

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// Patterns are written for Oniguruma, whose \s is Unicode's White_Space. PCRE2's adds U+180E.
std::string with_unicode_white_space(std::string_view pattern) {
  constexpr std::string_view kSpace = R"(\t-\r\x{85}\p{Z})";
  std::string out;
  bool in_class = false;
  while (!pattern.empty()) {
    const std::string_view item = pattern.substr(0, pattern[0] == '\\' ? 2 : 1);
    pattern.remove_prefix(item.size());
    if (item == "[" || item == "]") in_class = item == "[";
    if (item == R"(\s)") {
      out += in_class ? std::string(kSpace) : fmt::format("[{}]", kSpace);
    } else if (item == R"(\S)" && !in_class) {
      out += fmt::format("[^{}]", kSpace);
    } else {
      out += item;
    }
  }
  return out;
}

}  // namespace

void SplitPattern::Free::operator()(pcre2_code* code) const { pcre2_code_free(code); }

void SplitPattern::Free::operator()(pcre2_match_context* context) const {
  pcre2_match_context_free(context);
}

void SplitPattern::Free::operator()(pcre2_match_data* data) const { pcre2_match_data_free(data); }

SplitPattern::Scratch::Scratch(std::size_t text_size)
    : context_(pcre2_match_context_create(nullptr)), data_(pcre2_match_data_create(1, nullptr)) {
  if (!context_ || !data_) throw std::bad_alloc();
  // Real patterns pass over a run of white space a few times; one that needs more would hang.
  const std::size_t steps = 1'000'000 + (16 * text_size);
  pcre2_set_match_limit(context_.get(),
                        std::min<std::size_t>(steps, std::numeric_limits<std::uint32_t>::max()));
}

SplitPattern::SplitPattern(std::string_view pattern, std::string source)
    : source_(std::move(source)) {
  const std::string translated = with_unicode_white_space(pattern);
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                            PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C,
                            &error, &offset, nullptr));
  if (!code_) {
    fail("{}: the pre-tokeniser's pattern '{:.200}' is not valid: {}", source_, pattern,
         describe(error));
  }
  // Where the system forbids generated code this fails, and the interpreter runs in its place.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

SplitPattern::Match SplitPattern::find(std::string_view text, std::size_t from,
                                       Scratch& scratch) const {
  const auto search = [&](std::uint32_t options) {
    return pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                       options | PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, scratch.data_.get(),
                       scratch.context_.get());
  };
  int result = search(0);
  // A repeated group uses stack for each repeat. The interpreter keeps those on the heap.
  if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = search(PCRE2_NO_JIT);
  if (result == PCRE2_ERROR_NOMATCH) return {text.size(), text.size()};
  if (result < 0) {
    fail("{}: the pre-tokeniser's pattern cannot split this text: {}", source_, describe(result));
  }
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(scratch.data_.get());
  return {bounds[0], bounds[1]};
}

}  // namespace headrace::text
