// Division by a number that the host knows, as a product and a shift. divisor.py makes one.
#pragma once

// For numerators from 0 to 2³¹ − 1.
struct Divisor {
  int value;
  unsigned multiplier, shift;

  __device__ int quotient(int numerator) const {
    return (__umulhi(numerator, multiplier) + numerator) >> shift;
  }

  // Takes the lowest digit off `index`, in the base `value`, and returns it.
  __device__ int peel(int& index) const {
    const int whole = index;
    index = quotient(whole);
    return whole - index * value;
  }
};
