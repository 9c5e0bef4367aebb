#include "base/portable_math.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>

namespace headrace::portable {
namespace {

// Taylor coefficients, highest power first.
template <std::size_t Terms, class Coefficient>
constexpr std::array<double, Terms> series(Coefficient coefficient) {
  std::array<double, Terms> terms{};
  for (std::size_t i = 0; i < Terms; ++i) terms[Terms - 1 - i] = coefficient(static_cast<int>(i));
  return terms;
}

constexpr double factorial(int n) {
  double product = 1;
  for (int i = 2; i <= n; ++i) product *= i;
  return product;
}

constexpr double alternate(int i) { return i % 2 == 0 ? 1.0 : -1.0; }

constexpr auto kExp = series<14>([](int i) { return 1 / factorial(i); });
constexpr auto kAtanh = series<11>([](int i) { return 1.0 / (2 * i + 1); });
constexpr auto kSine = series<9>([](int i) { return alternate(i) / factorial(2 * i + 1); });
constexpr auto kCosine = series<9>([](int i) { return alternate(i) / factorial(2 * i); });

template <std::size_t Terms>
double evaluate(const std::array<double, Terms>& terms, double x) {
  double sum = 0;
  for (const double term : terms) sum = sum * x + term;
  return sum;
}

// Constants split so that a whole multiple of the high part is exact.
constexpr double kLn2High = 0x1.62e42fep-1;
constexpr double kLn2Low = 0x1.f473de6af278fp-30;
constexpr double kHalfPiHigh = 0x1.921fb5p0;
constexpr double kHalfPiLow = 0x1.110b4611a6263p-26;

}  // namespace

double exp(double x) {
  if (std::isnan(x)) return x;
  x = std::clamp(x, -800.0, 800.0);
  const double doublings = std::floor(x * std::numbers::log2e + 0.5);
  const double rest = (x - doublings * kLn2High) - doublings * kLn2Low;
  return std::ldexp(evaluate(kExp, rest), static_cast<int>(doublings));
}

double log(double x) {
  int exponent = 0;
  double mantissa = std::frexp(x, &exponent);
  if (mantissa < std::numbers::sqrt2 / 2) {
    mantissa *= 2;
    --exponent;
  }
  const double t = (mantissa - 1) / (mantissa + 1);
  return exponent * std::numbers::ln2 + 2 * t * evaluate(kAtanh, t * t);
}

double pow(double base, double exponent) { return exp(exponent * log(base)); }

SineCosine sincos(double angle) {
  const double quarters = std::floor(angle * (2 * std::numbers::inv_pi) + 0.5);
  const double rest = (angle - quarters * kHalfPiHigh) - quarters * kHalfPiLow;
  const double sine = rest * evaluate(kSine, rest * rest);
  const double cosine = evaluate(kCosine, rest * rest);
  switch (static_cast<std::int64_t>(quarters) & 3) {
    case 0:
      return {sine, cosine};
    case 1:
      return {cosine, -sine};
    case 2:
      return {-sine, -cosine};
    default:
      return {-cosine, sine};
  }
}

}  // namespace headrace::portable
