#include "text/jinja/text.h"

#include <cassert>
#include <utility>

#include "base/error.h"
#include "base/memory.h"
#include "text/jinja/limits.h"

namespace headrace::text::jinja {
namespace {

constexpr std::size_t kMinCapacity = 64;

void check_size(std::size_t size) {
  if (size > kMaxStringBytes) fail("a string is longer than {}", format_bytes(kMaxStringBytes));
}

}  // namespace

Text::Text(std::string_view bytes, Origin origin) {
  if (bytes.empty()) return;
  check_size(bytes.size());
  allocate(bytes.size());
  write(bytes, origin);
}

Text Text::substr(std::size_t begin, std::size_t count) const {
  assert(begin <= size_);
  Text part = *this;
  part.begin_ += static_cast<std::uint32_t>(begin);
  part.size_ = static_cast<std::uint32_t>(std::min(count, size_ - begin));
  return part;
}

Text Text::with_markup(bool markup) const {
  Text copy = *this;
  copy.markup_ = markup;
  return copy;
}

Text& Text::append(std::string_view bytes, Origin origin) {
  if (bytes.empty()) return *this;
  const Text outgrown = make_room(bytes.size());  // `bytes` may point into it.
  write(bytes, origin);
  return *this;
}

Text& Text::append(Text other) {
  if (empty()) {
    other.markup_ = markup_;
    *this = std::move(other);
  } else if (!other.empty()) {
    make_room(other.size());
    write(other);
  }
  return *this;
}

std::size_t Text::first_mark() const {
  if (empty()) return 0;
  return std::ranges::upper_bound(buffer_->marks, begin_, {}, &Mark::end) - buffer_->marks.begin();
}

void Text::allocate(std::size_t capacity) {
  spend_bytes(sizeof(Buffer) + kMinCapacity);
  buffer_ = std::make_shared<Buffer>();
  buffer_->bytes.reserve(capacity);
  buffer_->capacity = capacity;
  begin_ = 0;
  size_ = 0;
}

void Text::write(std::string_view bytes, Origin origin) {
  spend_bytes(bytes.size());
  buffer_->bytes.append(bytes);
  size_ += static_cast<std::uint32_t>(bytes.size());
  std::vector<Mark>& marks = buffer_->marks;
  if (!marks.empty() && marks.back().origin == origin) marks.pop_back();
  marks.push_back({.end = begin_ + size_, .origin = origin});
}

void Text::write(const Text& other) {
  other.for_each_run([&](const Run& run) {
    write(other.view().substr(run.begin, run.end - run.begin), run.origin);
  });
}

// Moves to a new buffer unless this window ends the present one and there is room after it.
// Returns the window that was left behind.
Text Text::make_room(std::size_t extra) {
  const std::size_t end = begin_ + size_;
  if (buffer_ && end == buffer_->bytes.size() && extra <= buffer_->capacity - end) return {};
  check_size(size_ + extra);
  Text outgrown = *this;
  allocate(std::clamp(2 * (size_ + extra), kMinCapacity, kMaxStringBytes));
  write(outgrown);
  return outgrown;
}

}  // namespace headrace::text::jinja
