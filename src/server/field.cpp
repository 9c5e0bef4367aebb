#include "server/field.h"

#include <nlohmann/json.hpp>

#include <cmath>

#include "server/http.h"

namespace headrace::server {
namespace {

constexpr std::size_t kMaxQuotedBytes = 40;

// Some languages write every number as a float, so 5.0 counts.
std::optional<std::int64_t> integer_in(const Json& value, std::int64_t least, std::int64_t most) {
  if (!value.is_number()) return std::nullopt;
  if (value.is_number_float()) {
    const auto number = value.get<double>();
    if (std::abs(number) > 0x1p53 || number != std::trunc(number)) return std::nullopt;
  } else if (value.is_number_unsigned() && std::cmp_greater(value.get<std::uint64_t>(), most)) {
    return std::nullopt;
  }
  const auto integer = value.get<std::int64_t>();
  return integer >= least && integer <= most ? std::optional(integer) : std::nullopt;
}

std::string describe(const Json* value) {
  if (value == nullptr) return "missing";
  if (value->is_object()) return "an object";
  if (value->is_array()) return fmt::format("a list of {}", value->size());
  if (value->is_string() && value->get_ref<const std::string&>().size() > kMaxQuotedBytes) {
    return fmt::format("a string of {} bytes", value->get_ref<const std::string&>().size());
  }
  return serialise(*value);
}

}  // namespace

Field::Field(const Json& body) : value_(&body) {
  if (!body.is_object()) fail("the body must be a JSON object, but is {}", describe(&body));
}

Field::Field(const Json* value, std::string path)
    : value_(value == nullptr || value->is_null() ? nullptr : value), path_(std::move(path)) {}

bool Field::is_string() const { return value_ != nullptr && value_->is_string(); }

bool Field::is_list() const { return value_ != nullptr && value_->is_array(); }

bool Field::is_object() const { return value_ != nullptr && value_->is_object(); }

bool Field::is_boolean() const { return value_ != nullptr && value_->is_boolean(); }

bool Field::is(std::string_view word) const {
  return is_string() && value_->get_ref<const std::string&>() == word;
}

Field Field::operator[](std::string_view key) const {
  const Json* member = nullptr;
  if (object()) {
    const auto found = value_->find(std::string(key));
    if (found != value_->end()) member = &*found;
  }
  return {member, path_.empty() ? std::string(key) : fmt::format("{}.{}", path_, key)};
}

Field Field::first_of(std::initializer_list<std::string_view> keys) const {
  for (const std::string_view key : keys) {
    if (Field member = (*this)[key]) return member;
  }
  return (*this)[*keys.begin()];
}

std::optional<bool> Field::boolean() const {
  if (value_ == nullptr) return std::nullopt;
  if (!value_->is_boolean()) expected("true or false");
  return value_->get<bool>();
}

std::optional<std::string> Field::string() const {
  if (value_ == nullptr) return std::nullopt;
  if (!value_->is_string()) expected("a string");
  return value_->get<std::string>();
}

std::optional<float> Field::number(chat::Range range) const {
  if (value_ == nullptr) return std::nullopt;
  if (!value_->is_number() || !range.contains(value_->get<double>())) {
    expected(fmt::format("a number from {} to {}", range.least, range.most));
  }
  return value_->get<float>();
}

std::optional<std::int64_t> Field::long_integer(std::int64_t least, std::int64_t most) const {
  if (value_ == nullptr) return std::nullopt;
  const std::optional<std::int64_t> integer = integer_in(*value_, least, most);
  if (!integer) expected(fmt::format("an integer from {} to {}", least, most));
  return integer;
}

std::optional<int> Field::integer(int least, int most) const { return long_integer(least, most); }

std::vector<Field> Field::list(std::size_t most) const {
  std::vector<Field> elements;
  if (value_ == nullptr) return elements;
  check_list(most);
  for (std::size_t i = 0; i < value_->size(); ++i) elements.push_back(element(i));
  return elements;
}

std::vector<std::pair<std::string, Field>> Field::members(std::size_t most) const {
  std::vector<std::pair<std::string, Field>> members;
  if (!object()) return members;
  if (value_->size() > most) refuse(fmt::format("has more than {} members", most));
  for (const auto& member : value_->items()) {
    const std::string& key = member.key();
    members.emplace_back(key, Field(&member.value(), path_ + "." + key.substr(0, kMaxQuotedBytes)));
  }
  return members;
}

std::vector<Token> Field::tokens(int vocabulary, std::size_t most) const {
  std::vector<Token> tokens;
  if (value_ == nullptr) return tokens;
  check_list(most);
  for (const Json& value : *value_) {
    const std::optional<std::int64_t> id = integer_in(value, 0, vocabulary - 1);
    if (!id) element(tokens.size()).expected(token_id_range(vocabulary));
    tokens.push_back(static_cast<Token>(*id));
  }
  return tokens;
}

const Field& Field::required() const {
  if (value_ == nullptr) refuse("is required", "missing_required_parameter");
  return *this;
}

const Field& Field::object() const {
  if (value_ != nullptr && !value_->is_object()) expected("an object");
  return *this;
}

void Field::expected(std::string_view what) const {
  refuse(fmt::format("must be {}, but is {}", what, describe(value_)));
}

void Field::refuse(std::string_view reason, std::string code) const {
  throw HttpError(400, fmt::format("'{}' {}", path_, reason), std::move(code), path_);
}

void Field::unsupported() const {
  refuse(fmt::format("is {}, which is not supported", describe(value_)), "unsupported_parameter");
}

void Field::check_list(std::size_t most) const {
  if (!value_->is_array()) expected("a list");
  if (value_->size() > most) expected(fmt::format("a list of at most {}", most));
}

Field Field::element(std::size_t index) const {
  return {&(*value_)[index], fmt::format("{}[{}]", path_, index)};
}

std::string token_id_range(int vocabulary) {
  return fmt::format("a token id in the vocabulary, from 0 to {}", vocabulary - 1);
}

std::string serialise(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string quote(std::string_view text) { return serialise(Json(text)); }

}  // namespace headrace::server
