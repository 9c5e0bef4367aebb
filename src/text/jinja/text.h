#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/rendered_text.h"

namespace headrace::text::jinja {

// A string that knows each byte's origin. It is a window on a shared buffer that only grows and
// never moves, so copies and substrings cost nothing, and a string that is appended to again and
// again takes linear time even while older copies of it are alive.
class Text {
 public:
  static constexpr std::size_t kNowhere = std::string_view::npos;

  Text() = default;
  // Leaves no spare room, so the buffer is never written again and threads may share it.
  explicit Text(std::string_view bytes, Origin origin = kFromTemplate);

  std::string_view view() const {
    return empty() ? "" : std::string_view(buffer_->bytes.data() + begin_, size_);
  }
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  Text substr(std::size_t begin, std::size_t count = kNowhere) const;

  Text& append(std::string_view bytes, Origin origin = kFromTemplate);
  Text& append(Text other);

  // Jinja's Markup, made by `safe`: a plain string that is added to it gets escaped for HTML.
  bool is_markup() const { return markup_; }
  Text with_markup(bool markup) const;

  // Calls `visit(Run)` for each stretch of one origin, in order.
  template <class Visit>
  void for_each_run(const Visit& visit) const {
    for (std::size_t mark = first_mark(), begin = 0; begin < size_; ++mark) {
      const Mark next = buffer_->marks[mark];
      const std::size_t end = std::min(next.end - begin_, size_);
      visit(Run{.begin = begin, .end = end, .origin = next.origin});
      begin = end;
    }
  }

 private:
  struct Mark {
    std::uint32_t end;
    Origin origin;
  };

  struct Buffer {
    std::string bytes;
    std::vector<Mark> marks;
    std::size_t capacity = 0;
  };

  std::size_t first_mark() const;
  void allocate(std::size_t capacity);
  void write(std::string_view bytes, Origin origin);
  void write(const Text& other);
  Text make_room(std::size_t extra);

  std::shared_ptr<Buffer> buffer_;
  std::uint32_t begin_ = 0;
  std::uint32_t size_ = 0;
  bool markup_ = false;
};

}  // namespace headrace::text::jinja
