// PyTorch's packed accessors, with PyTorch's layout: a pointer, then the sizes, then the strides.
#pragma once

namespace at {
template <class T> struct DefaultPtrTraits {
  typedef T* PtrType;
};
template <class T> struct RestrictPtrTraits {
  typedef T* __restrict__ PtrType;
};

template <class T, size_t N, template <class> class Traits = DefaultPtrTraits,
          class Index = long long>
struct TensorAccessor {
  T* data_;
  const Index *sizes_, *strides_;

  __device__ Index size(Index axis) const { return sizes_[axis]; }
  __device__ Index stride(Index axis) const { return strides_[axis]; }
  __device__ T* data() const { return data_; }
  __device__ decltype(auto) operator[](Index i) const {
    T* start = data_ + strides_[0] * i;
    if constexpr (N == 1) return *start;
    else return TensorAccessor<T, N - 1, Traits, Index>{start, sizes_ + 1, strides_ + 1};
  }
};

template <class T, size_t N, template <class> class Traits = DefaultPtrTraits,
          class Index = long long>
struct GenericPackedTensorAccessor {
  T* data_;
  Index sizes_[N], strides_[N];

  __device__ Index size(Index axis) const { return sizes_[axis]; }
  __device__ Index stride(Index axis) const { return strides_[axis]; }
  __device__ T* data() const { return data_; }
  __device__ decltype(auto) operator[](Index i) const {
    return TensorAccessor<T, N, Traits, Index>{data_, sizes_, strides_}[i];
  }
};

template <class T, size_t N, template <class> class Traits = DefaultPtrTraits,
          class Index = long long>
using PackedTensorAccessor = GenericPackedTensorAccessor<T, N, Traits, Index>;
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor32 = GenericPackedTensorAccessor<T, N, Traits, int>;
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor64 = GenericPackedTensorAccessor<T, N, Traits, long long>;
}  // namespace at

namespace torch {
using namespace at;
}
using namespace at;  // a program's own `using namespace` of PyTorch is dropped with its host code
