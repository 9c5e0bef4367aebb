#pragma once

#include <vector>

namespace headrace::engine {

// The backend's KV pages. A page is free, used by streams, or idle: kept only by the prefix cache.
class PagePool {
 public:
  explicit PagePool(int pages) : counts_(pages) {
    // A stack, so memory that has been touched is used again before any that has not.
    for (int page = pages; page-- > 0;) free_.push_back(page);
  }

  int free() const { return static_cast<int>(free_.size()); }
  int idle() const { return idle_; }
  bool in_use(int page) const { return counts_[page].users > 0; }

  // A free page, now with one user.
  int take() {
    const int page = free_.back();
    free_.pop_back();
    use(page);
    return page;
  }

  void use(int page) { change(page, 1, 0); }
  void stop_using(int page) { change(page, -1, 0); }
  void keep(int page) { change(page, 0, 1); }
  void stop_keeping(int page) { change(page, 0, -1); }

 private:
  struct Counts {
    int users = 0;
    int keepers = 0;

    int idle() const { return users == 0 && keepers > 0 ? 1 : 0; }
  };

  void change(int page, int users, int keepers) {
    Counts& counts = counts_[page];
    idle_ -= counts.idle();
    counts.users += users;
    counts.keepers += keepers;
    idle_ += counts.idle();
    if (counts.users == 0 && counts.keepers == 0) free_.push_back(page);
  }

  std::vector<Counts> counts_;
  std::vector<int> free_;
  int idle_ = 0;
};

}  // namespace headrace::engine
