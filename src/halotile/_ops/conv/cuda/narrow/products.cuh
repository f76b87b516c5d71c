// One step of 32 bytes along K on tensor cores, for INPUT of 16 bits or of 32.
//
// float32 takes two products. Each value is split into a TF32 part and the rest, the TF32 parts are
// multiplied, and one product of bfloat16 pairs adds both cross terms: (rest, whole) · (whole,
// rest). That is within 5e-6 of each term, unless a value is tiny or not finite. Those are taken
// again.
#pragma once
#include "../../../../_cuda/mma.cuh"
#include "runs.cuh"

constexpr bool SPLITS = same<INPUT, float>;

// Looks out for values so small that their rest would underflow.
struct TinyValues {
  unsigned least = ~0u;  // of the bits without the sign, less one, which makes zero the greatest

  __device__ void see(unsigned bits) { least = min(least, 2 * bits - 1); }
  __device__ bool any_in_warp() const {
    constexpr unsigned LIMIT = (127 - 110) << 24;  // 2⁻¹¹⁰
    return SPLITS && __any_sync(ALL_LANES, least < LIMIT);
  }
};

// N registers of an operand. `words` are loaded, and then `split` if they are float32.
template <int N, bool REST_FIRST> struct Fragment {
  unsigned words[N], pairs[N];

  __device__ void split(TinyValues& tiny) {
    if constexpr (SPLITS) {
#pragma unroll
      for (int i = 0; i < N; i++) {
        const float whole = __uint_as_float(words[i]);
        tiny.see(words[i]);
        words[i] = (words[i] + 0x1000) & 0xffffe000;
        const float rest = whole - __uint_as_float(words[i]);
        pairs[i] = REST_FIRST ? Run<bfloat16, 2>::rounded_pair(rest, whole)
                              : Run<bfloat16, 2>::rounded_pair(whole, rest);
      }
    }
  }
};

// sums (16×8) += left · the `half`-th right operand in `right`.
template <class Left, class Right>
__device__ __forceinline__ void add_product(float (&sums)[4], const Left& left, const Right& right,
                                            int half) {
  const unsigned b0 = right.words[2 * half], b1 = right.words[2 * half + 1];
  if constexpr (SPLITS) {
    mma_16x8x16<bfloat16>(sums, left.pairs, right.pairs[2 * half], right.pairs[2 * half + 1]);
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left.words[0]), "r"(left.words[1]), "r"(left.words[2]), "r"(left.words[3]), "r"(b0),
          "r"(b1));
  } else {
    mma_16x8x16<INPUT>(sums, left.words, b0, b1);
  }
}
