// A thread's sixteen bytes of a line of elements, loaded now and used later. Only `count` elements
// from the first on exist, and the others are zero. There are three ways to load a piece:
//
//   Whole     one load, if every piece is aligned, and whole or absent
//   Spaced    one load for each element, from any address; neighbouring lanes' pieces interleave
//   Shifted   the two aligned loads around it, from any address
#pragma once
#include "../../../_cuda/elements.cuh"

// The addresses between an array's lowest and highest elements.
struct Extent {
  uint64 begin, end;
};

template <class T> struct Elements {
  static constexpr int SIZE = 16 / sizeof(T);
  T at[SIZE];

  __device__ static Elements of(uint4 words) {
    Elements elements;
    memcpy(&elements, &words, sizeof(words));
    return elements;
  }
};

// Hides how a value was made. The compiler would otherwise work it out again for each load.
__device__ __forceinline__ uint64 pinned(uint64 value) {
  asm volatile("" : "+l"(value));
  return value;
}

// What the L1 cache does with a line.
enum class Caching { keep, evict_first, bypass };

// With an `if` in place of the predicate, the compiler would branch around each load.
#define LOAD_AS(form, ...)                                  \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, " form "; }" \
               : __VA_ARGS__                                \
               : "l"(from), "r"(int(exists)))
#define LOAD(flag, operands, ...)                                                                  \
  if constexpr (CACHING == Caching::keep) LOAD_AS(flag ", 0; @p ld.global" operands, __VA_ARGS__); \
  else if constexpr (CACHING == Caching::evict_first)                                              \
    LOAD_AS(flag ", 0; @p ld.global.cs" operands, __VA_ARGS__);                                    \
  else LOAD_AS(flag ", 0; @p ld.global.L1::no_allocate" operands, __VA_ARGS__)

template <Caching CACHING> __device__ __forceinline__ uint4 load_words(uint64 from, bool exists) {
  uint4 v = {};
  LOAD("%5", ".v4.u32 {%0, %1, %2, %3}, [%4]", "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w));
  return v;
}

template <class T, Caching CACHING>
__device__ __forceinline__ T load_element(uint64 from, bool exists) {
  T element;
  if constexpr (sizeof(T) == 8) {
    uint64 bits = 0;
    LOAD("%2", ".u64 %0, [%1]", "+l"(bits));
    memcpy(&element, &bits, sizeof(T));
  } else if constexpr (sizeof(T) == 4) {
    uint32 bits = 0;
    LOAD("%2", ".u32 %0, [%1]", "+r"(bits));
    memcpy(&element, &bits, sizeof(T));
  } else {
    uint16 bits = 0;
    LOAD("%2", ".u16 %0, [%1]", "+h"(bits));
    memcpy(&element, &bits, sizeof(T));
  }
  return element;
}

#undef LOAD
#undef LOAD_AS

// READ_ONCE spares the lines that the L1 cache holds.
template <class T, bool READ_ONCE, int> struct Whole {
  uint4 loaded;

  __device__ void load(uint64 address, int count, Extent) {
    loaded = load_words<READ_ONCE ? Caching::bypass : Caching::keep>(address, count > 0);
  }
  __device__ uint4 words() const { return loaded; }
  __device__ Elements<T> elements() const { return Elements<T>::of(loaded); }
};

template <class T, bool READ_ONCE, int GAP> struct Spaced {
  Elements<T> loaded;

  __device__ void load(uint64 address, int count, Extent) {
    constexpr Caching CACHING = READ_ONCE ? Caching::evict_first : Caching::keep;
#pragma unroll
    for (int e = 0; e < loaded.SIZE; e++)
      loaded.at[e] = load_element<T, CACHING>(address + e * GAP * sizeof(T), e * GAP < count);
  }
  __device__ Elements<T> elements() const { return loaded; }
};

// Its loads may reach into the next line, but never out of the array: a piece at either end of the
// array is read element by element.
template <class T, bool READ_ONCE, int> class Shifted {
 public:
  static_assert(sizeof(T) == 2, "only tensor cores need it");

  __device__ void load(uint64 address, int count, Extent extent) {
    constexpr Caching CACHING = READ_ONCE ? Caching::evict_first : Caching::keep;
    this->address = address, this->count = count;
    const uint64 first = address & ~15ull;
    is_inside = (first >= extent.begin) & (first <= extent.end - 32);
    low = load_words<CACHING>(first, (count > 0) & is_inside);
    high = load_words<CACHING>(first + 16, (count > 0) & is_inside & (offset() > 0));
  }

  __device__ uint4 words() const {
    uint4 found = shifted();
    if (count < SIZE || !is_inside) found = is_inside ? trimmed(found) : gathered();
    return found;
  }

  __device__ Elements<T> elements() const { return Elements<T>::of(words()); }

 private:
  static constexpr int SIZE = Elements<T>::SIZE, BITS = 8 * sizeof(T);
  uint4 low, high;
  uint64 address;
  int count;
  bool is_inside;

  __device__ unsigned offset() const { return unsigned(address) % 16; }

  // Registers cannot be indexed, so the words move down in steps of 8 bytes, 4 bytes and the rest.
  __device__ uint4 shifted() const {
    unsigned w[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
    for (int i = 0; i < 6; i++) w[i] = offset() & 8 ? w[i + 2] : w[i];
#pragma unroll
    for (int i = 0; i < 5; i++) w[i] = offset() & 4 ? w[i + 1] : w[i];
#pragma unroll
    for (int i = 0; i < 4; i++) w[i] = __funnelshift_r(w[i], w[i + 1], 8 * offset());
    return {w[0], w[1], w[2], w[3]};
  }

  __device__ uint4 trimmed(uint4 v) const {
    const int bits = max(count, 0) * BITS;
    auto mask = [&](int word) { return __funnelshift_lc(~0u, 0, max(bits - 32 * word, 0)); };
    return {v.x & mask(0), v.y & mask(1), v.z & mask(2), v.w & mask(3)};
  }

  __device__ uint4 gathered() const {
    auto pushed = [](unsigned from, unsigned word) { return __funnelshift_l(from, word, BITS); };
    uint4 v = {};
#pragma unroll 1
    for (int e = min(count, SIZE) - 1; e >= 0; e--) {
      const unsigned bits = reinterpret_cast<const uint16*>(address)[e];
      v = {pushed(bits << (32 - BITS), v.x), pushed(v.x, v.y), pushed(v.y, v.z), pushed(v.z, v.w)};
    }
    return v;
  }
};
