// Global functions: Jinja's, and the two that transformers adds.
#include <ctime>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/limits.h"
#include "text/jinja/printing.h"
#include "text/jinja/template.h"
#include "text/jinja/text_operations.h"

namespace headrace::text::jinja {
namespace {

Value range(const Value& /*self*/, const Arguments& arguments) {
  const auto [first, second, third] = arguments.bind("start", "stop", "step");
  const Integer start = second.is<Omitted>() ? 0 : first.expect_integer();
  const Integer stop = (second.is<Omitted>() ? first : second).expect_integer();
  const Integer step = third.is<Omitted>() ? 1 : third.expect_integer();
  if (step == 0) fail("a range's step cannot be zero");
  std::vector<Value> numbers;
  for (Integer i = start; step > 0 ? i < stop : i > stop; i += step) {
    if (numbers.size() == kMaxRange) fail("a range has more than {} items", kMaxRange);
    numbers.emplace_back(i);
  }
  return make_list(std::move(numbers), List::Kind::range);
}

Value dict(const Value& /*self*/, const Arguments& arguments) {
  if (arguments.positional.size() > 1) fail("{} takes one dict or list of pairs", arguments.callee);
  Dict result;
  for (const Value& source : arguments.positional) {
    for (const Value& pair :
         Items(source.dict() != nullptr ? make_list(pairs_of(*source.dict())) : source)) {
      const Items parts(pair);
      if (parts.size() != 2) fail("{} takes pairs, not {} values", arguments.callee, parts.size());
      result.set(parts[0], parts[1]);
    }
  }
  for (const auto& [name, value] : arguments.named) result.set(name, value);
  return make_dict(std::move(result));
}

Value raise_exception(const Value& /*self*/, const Arguments& arguments) {
  constexpr std::size_t kMaxCharacters = 2000;
  const auto [message] = arguments.bind("message");
  const Text text = to_text(message);
  throw Raised(
      std::string(text.view().substr(0, offset_of_character(text.view(), kMaxCharacters))));
}

Value strftime_now(const Value& /*self*/, const Arguments& arguments) {
  const auto [format] = arguments.bind("format");
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  // The result is one run, so it is the template's only if the whole format is.
  Origin origin = kFromTemplate;
  format.expect_text().for_each_run([&](const Run& run) { origin = std::max(origin, run.origin); });
  // The space tells an empty result from one that does not fit.
  const std::string pattern = std::string(format.expect_text().view()) + ' ';
  std::array<char, 1024> date{};
  spend_bytes(pattern.size() + date.size());
  const std::size_t size = std::strftime(date.data(), date.size(), pattern.c_str(), &local);
  if (size == 0) fail("strftime_now makes more than {} bytes", date.size());
  return Text({date.data(), size - 1}, origin);
}

constexpr auto kFunctions = std::to_array<Builtin>({
    {"dict", dict},
    {"namespace", dict},  // The interpreter makes the namespace from the dict.
    {"raise_exception", raise_exception},
    {"range", range},
    {"strftime_now", strftime_now},
    {"cycler"},
    {"joiner"},
    {"lipsum"},
});

}  // namespace

const Builtin* find_function(std::string_view name) { return find_builtin(kFunctions, name); }

}  // namespace headrace::text::jinja
