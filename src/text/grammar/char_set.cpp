#include "text/grammar/char_set.h"

#include <utf8proc.h>

#include <algorithm>
#include <utility>

namespace headrace::text::grammar {
namespace {

constexpr char32_t kBeforeSurrogates = 0xD7FF;
constexpr char32_t kAfterSurrogates = 0xE000;

struct Run {
  CharSet::Range range;
  std::string_view category;
};

std::vector<Run> category_runs() {
  std::vector<Run> runs;
  utf8proc_category_t previous = UTF8PROC_CATEGORY_CN;
  for (char32_t character = 0; character <= kLastCharacter; ++character) {
    const auto code = static_cast<utf8proc_int32_t>(character);
    const utf8proc_category_t category = utf8proc_category(code);
    if (runs.empty() || category != previous)
      runs.push_back({{character, character}, utf8proc_category_string(code)});
    runs.back().range.last = character;
    previous = category;
  }
  return runs;
}

}  // namespace

CharSet::CharSet(std::vector<Range> ranges) {
  std::ranges::sort(ranges, {}, &Range::first);
  const auto append = [&](char32_t first, char32_t last) {
    if (first > last) return;
    if (ranges_.empty() || first > ranges_.back().last + 1) ranges_.push_back({first, last});
    ranges_.back().last = std::max(ranges_.back().last, last);
  };
  for (const Range& range : ranges) append(range.first, std::min(range.last, kBeforeSurrogates));
  for (const Range& range : ranges) append(std::max(range.first, kAfterSurrogates), range.last);
}

CharSet CharSet::category(std::string_view name) {
  static const std::vector<Run> runs = category_runs();
  std::vector<Range> ranges;
  for (const Run& run : runs) {
    if (!name.empty() && run.category.starts_with(name)) ranges.push_back(run.range);
  }
  return CharSet(std::move(ranges));
}

CharSet CharSet::operator|(const CharSet& other) const {
  std::vector<Range> ranges = ranges_;
  ranges.insert(ranges.end(), other.ranges_.begin(), other.ranges_.end());
  return CharSet(std::move(ranges));
}

CharSet CharSet::operator~() const {
  std::vector<Range> gaps;
  char32_t next = 0;
  for (const Range& range : ranges_) {
    if (range.first > next) gaps.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  gaps.push_back({next, kLastCharacter});
  return CharSet(std::move(gaps));
}

}  // namespace headrace::text::grammar
