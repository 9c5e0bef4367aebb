#include "text/grammar/numbers.h"

#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <string>

#include "text/grammar/nfa.h"
#include "text/grammar/regex.h"

namespace headrace::text::grammar {
namespace {

// On each side of the point. The second is for a range that holds no shorter number.
constexpr int kUsualDigits = 20;
constexpr int kMostDigits = 330;
constexpr int kExactDigits = 18;  // No reader with 64-bit integers rounds these.
constexpr int kMostExponent = 99;

// A number that is not negative.
struct Decimal {
  std::string whole;
  std::string fraction;
};

// The shortest text that reads back as `value`. Rounding keeps order, so a text on one side of
// it is never read as a double on the other.
Decimal decimal(double value) {
  std::array<char, 2 * std::size_t{kMostDigits}> buffer{};
  const std::string text(buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(),
                                                      std::abs(value), std::chars_format::fixed)
                                            .ptr);
  const std::size_t point = text.find('.');
  return {text.substr(0, point), point == std::string::npos ? "" : text.substr(point + 1)};
}

// The nearest double that is not less than `value`.
double double_from(Number value) {
  const auto rounded = static_cast<double>(value);
  return rounded < value ? std::nextafter(rounded, HUGE_VAL) : rounded;
}

// The nearest integer that is not less than `value`, without its sign.
Decimal integer_from(Number value) {
  if (std::abs(value) >= 0x1p64L) return decimal(double_from(value));
  return {std::to_string(static_cast<std::uint64_t>(std::abs(std::ceil(value)))), ""};
}

// How the digits so far compare with each bound's: -1, 0 or 1.
struct Progress {
  bool past_point = false;
  bool zero = false;  // The whole part is 0, so no digit may follow.
  int digits = 0;     // Since the start or the point.
  std::array<int, 2> order = {};

  auto operator<=>(const Progress&) const = default;
};

class Between {
 public:
  Between(const Decimal& least, const Decimal& most) : bounds_{least, most} {}

  Language language(bool with_point, int most_digits, Budget& budget) const {
    return explore(Progress{}, budget, [&](const Progress& at, const auto& add_edge) {
      if (with_point && !at.past_point && at.digits > 0) add_edge('.', '.', after_point(at));
      if (!at.zero && at.digits < most_digits) {
        for (char digit = '0'; digit <= '9'; ++digit) add_edge(digit, digit, after(at, digit));
      }
      return at.digits > 0 && at.past_point == with_point && inside(at);
    });
  }

 private:
  Progress after(Progress at, char digit) const {
    for (const int side : {0, 1}) {
      const std::string& digits = at.past_point ? bounds_[side].fraction : bounds_[side].whole;
      const char other = at.digits < std::ssize(digits) ? digits[at.digits] : '0';
      if (at.order[side] == 0 && digit != other) at.order[side] = digit < other ? -1 : 1;
    }
    at.zero = !at.past_point && at.digits == 0 && digit == '0';
    ++at.digits;
    return at;
  }

  Progress after_point(const Progress& at) const {
    Progress next{.past_point = true, .order = at.order};
    for (const int side : {0, 1}) {
      const auto size = std::ssize(bounds_[side].whole);
      if (at.digits != size) next.order[side] = at.digits < size ? -1 : 1;
    }
    return next;
  }

  bool inside(Progress at) const {
    if (!at.past_point) at = after_point(at);
    // A bound's fraction does not end in 0, so one that goes on is greater.
    const bool reaches_least = at.digits >= std::ssize(bounds_[0].fraction);
    return (at.order[0] > 0 || (at.order[0] == 0 && reaches_least)) && at.order[1] <= 0;
  }

  std::array<Decimal, 2> bounds_;
};

Language multiples_of(std::uint32_t divisor, Budget& budget) {
  return explore(std::uint32_t{0}, budget, [&](std::uint32_t remainder, const auto& add_edge) {
    for (char32_t digit = 0; digit < 10; ++digit)
      add_edge('0' + digit, '0' + digit, (remainder * 10 + digit) % divisor);
    return remainder == 0;
  });
}

// Such as 1.5e-7, for each power of ten whose whole decade is in the range.
Language with_exponent(double least, double most, Budget& budget) {
  static const Language mantissa = built_in("[1-9](\\.[0-9]{1,20})?[eE]");
  const auto power = [](int n) { return std::strtod(fmt::format("1e{}", n).c_str(), nullptr); };
  std::vector<std::string> exponents;
  for (int n = -kMostExponent; n <= kMostExponent; ++n) {
    if (power(n) < least || power(n + 1) > most) continue;
    exponents.insert(exponents.end(), {fmt::format("{}", n), fmt::format("{:02}", n),
                                       fmt::format("{:+}", n), fmt::format("{:+03}", n)});
  }
  return concatenate(mantissa, one_of(std::move(exponents), budget), budget);
}

// The numbers of the range that need no sign.
Language magnitudes(const NumberRange& range, bool integers_only, int digits, Budget& budget) {
  const Number least = std::max<Number>(range.least, 0);
  if (least > range.most) return one_of({}, budget);
  Language language =
      Between(integer_from(least), integer_from(-range.most)).language(false, digits, budget);
  if (range.multiple_of != 0)
    return both(language, multiples_of(range.multiple_of, budget), budget);
  if (integers_only) return language;
  const double low = double_from(least);
  const double high = -double_from(-range.most);
  language =
      either(language, Between(decimal(low), decimal(high)).language(true, digits, budget), budget);
  return either(language, with_exponent(low, high, budget), budget);
}

}  // namespace

bool NumberRange::has(Number value) const {
  return value >= least && value <= most &&
         (multiple_of == 0 || std::fmod(value, multiple_of) == 0);
}

Language number_language(const NumberRange& range, bool integers_only, Budget& budget) {
  const auto with_digits = [&](int digits) {
    Language positive = magnitudes(range, integers_only, digits, budget);
    if (range.least >= 0) return positive;
    const NumberRange mirrored{-range.most, -range.least, range.multiple_of};
    const Language negative = magnitudes(mirrored, integers_only, digits, budget);
    return either(positive, concatenate(one_of({"-"}, budget), negative, budget), budget);
  };
  if (range.multiple_of != 0) return with_digits(kExactDigits);
  const Language usual = with_digits(kUsualDigits);
  return usual->empty() ? with_digits(kMostDigits) : usual;
}

}  // namespace headrace::text::grammar
