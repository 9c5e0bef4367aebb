#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace headrace::text::grammar {

// Keeps the values that were used last, up to a total of their bytes(). For any number of threads.
template <class Value>
class Cache {
 public:
  explicit Cache(std::size_t capacity) : capacity_(capacity) {}

  // `make` runs with no lock held, so one slow value holds up no other thread.
  template <class Make>
  std::shared_ptr<const Value> get(std::string_view key, const Make& make) {
    if (auto found = find(key)) return found;
    auto value = std::make_shared<const Value>(make());
    insert({std::string(key), value, key.size() + value->bytes() + kBytesPerEntry});
    return value;
  }

 private:
  static constexpr std::size_t kBytesPerEntry = 256;

  struct Entry {
    std::string key;
    std::shared_ptr<const Value> value;
    std::size_t bytes;
  };

  std::shared_ptr<const Value> find(std::string_view key) {
    const std::lock_guard lock(mutex_);
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  void insert(Entry entry) {
    std::list<Entry> evicted;  // Freed after the lock is.
    const std::lock_guard lock(mutex_);
    if (entry.bytes > capacity_ || index_.contains(entry.key)) return;
    bytes_ += entry.bytes;
    entries_.push_front(std::move(entry));
    index_.emplace(entries_.front().key, entries_.begin());
    while (bytes_ > capacity_) {
      bytes_ -= entries_.back().bytes;
      index_.erase(entries_.back().key);
      evicted.splice(evicted.end(), entries_, std::prev(entries_.end()));
    }
  }

  std::size_t capacity_;
  std::mutex mutex_;
  std::size_t bytes_ = 0;
  std::list<Entry> entries_;
  std::unordered_map<std::string_view, typename std::list<Entry>::iterator> index_;
};

}  // namespace headrace::text::grammar
