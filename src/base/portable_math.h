// Elementary functions built from operations that IEEE 754 defines exactly. The C library's differ
// between versions and CPUs in the last bit, which would leak into log-probabilities. These are
// accurate to about 1e-15, far finer than the floats that their results are rounded to.
#pragma once

namespace headrace::portable {

double exp(double x);

// x must be positive and finite.
double log(double x);

double pow(double base, double exponent);

struct SineCosine {
  double sine;
  double cosine;
};

// For |angle| below 1e8.
SineCosine sincos(double angle);

}  // namespace headrace::portable
