#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace headrace {

// Zeroed memory straight from the system, which takes up no RAM until it is first touched.
class Pages {
 public:
  // Huge pages spare the TLB when streaming, but each one is resident whole once it is touched.
  enum class Size : std::uint8_t { small, huge };

  Pages() = default;
  explicit Pages(std::size_t bytes, Size size = Size::huge);
  Pages(Pages&& other) noexcept;
  Pages& operator=(Pages&& other) noexcept;
  ~Pages();

  template <class T = std::byte>
  T* data() const {
    return static_cast<T*>(data_);
  }
  std::size_t size() const { return size_; }

 private:
  void* mapping_ = nullptr;
  std::size_t mapped_ = 0;
  void* data_ = nullptr;
  std::size_t size_ = 0;
};

// For people: "512 B", "1.5 GiB".
std::string format_bytes(std::uint64_t bytes);

}  // namespace headrace
