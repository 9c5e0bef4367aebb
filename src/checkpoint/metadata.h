// Typed settings by name, from a JSON file or a GGUF header.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace headrace::checkpoint {

// A cheap handle. Nested values have dotted keys: "text_config.hidden_size",
// "chat_template.0.name".
//
// T is bool, int, std::int64_t, double, std::string, std::vector<int> or std::vector<std::string>.
// One integer also reads as a list. A value of another type throws an Error that names the key.
class Metadata {
 public:
  struct Null {};
  struct Nested {};
  using Value =
      std::variant<Null, Nested, bool, std::int64_t, double, std::string, std::vector<std::int64_t>,
                   std::vector<double>, std::vector<std::string>>;
  using Values = std::map<std::string, Value, std::less<>>;

  Metadata(std::string source, Values values);

  // The file that errors name.
  const std::string& source() const { return source_; }

  // The keys under "`key`.".
  Metadata within(std::string_view key) const;

  // A null counts as absent everywhere but in is_null.
  bool has(std::string_view key) const { return lookup(key) != nullptr; }
  bool is_null(std::string_view key) const;
  bool is_nested(std::string_view key) const;

  // The length of a list of strings, without copying it; 0 for anything else.
  std::size_t count_strings(std::string_view key) const;

  template <class T>
  std::optional<T> find(std::string_view key) const;

  template <class T>
  T get(std::string_view key, T fallback) const {
    return find<T>(key).value_or(std::move(fallback));
  }

  template <class T>
  T get(std::string_view key) const {
    std::optional<T> value = find<T>(key);
    if (!value) missing(key);
    return *std::move(value);
  }

  // Throws an Error that gives the key, its value and `expected`.
  [[noreturn]] void reject(std::string_view key, std::string_view expected) const;

 private:
  const Value* lookup(std::string_view key) const;
  [[noreturn]] void missing(std::string_view key) const;

  std::string source_;
  std::string prefix_;
  std::shared_ptr<const Values> values_;
};

// The file must hold an object.
Metadata read_json_metadata(const std::filesystem::path& path);

// Empty if there is no such file.
Metadata read_optional_json_metadata(const std::filesystem::path& path);

}  // namespace headrace::checkpoint
