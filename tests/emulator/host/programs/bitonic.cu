// Homework 6: a bitonic sort of any type in any order, on a class that owns its device memory.
#include <algorithm>
#include <cstdint>
#include <iostream>
#include <random>
#include <stdexcept>
#include <vector>

namespace hw {
template <class T>
class DeviceArray {
 public:
  explicit DeviceArray(const std::vector<T> &from) : size_(from.size()) {
    if (cudaMalloc(&data_, size_ * sizeof(T)) != cudaSuccess) throw std::runtime_error("no memory");
    cudaMemcpy(data_, from.data(), size_ * sizeof(T), cudaMemcpyHostToDevice);
  }
  ~DeviceArray() { cudaFree(data_); }
  std::vector<T> toHost() const {
    std::vector<T> result(size_);
    cudaMemcpy(result.data(), data_, size_ * sizeof(T), cudaMemcpyDeviceToHost);
    return result;
  }
  T *get() { return data_; }

 private:
  T *data_ = nullptr;
  size_t size_;
};

struct Ascending {
  template <class T>
  __host__ __device__ bool operator()(T a, T b) const { return a < b; }
};
struct NearestTo {
  float centre;
  __host__ __device__ bool operator()(float a, float b) const { return fabsf(a - centre) < fabsf(b - centre); }
};

namespace kernels {
template <class T, class Order>
__global__ void step(T *values, unsigned j, unsigned k, Order before) {
  unsigned i = threadIdx.x + blockDim.x * blockIdx.x, partner = i ^ j;
  if (partner > i && before(values[partner], values[i]) == ((i & k) == 0)) {
    T kept = values[i];
    values[i] = values[partner];
    values[partner] = kept;
  }
}
}  // namespace kernels

template <class T, class Order>
void sort(const std::vector<T> &values, Order order) {
  DeviceArray<T> array(values);
  for (unsigned k = 2; k <= values.size(); k <<= 1)
    for (unsigned j = k >> 1; j > 0; j >>= 1)
      hw::kernels::step<<<values.size() / 64,
                          64>>>(array.get(), j, k,
                                order);
  auto sorted = array.toHost();
  std::cout << std::boolalpha << std::is_sorted(sorted.begin(), sorted.end(), order) << ": "
            << sorted.front() << " ... " << sorted.back() << '\n';
}
}  // namespace hw

int main() {
  std::mt19937 random(1);
  std::vector<std::uint64_t> keys(256);
  std::generate(keys.begin(), keys.end(), [&] { return random(); });
  std::vector<float> points;
  for (auto key : keys) points.push_back(key % 100000 / 1000.0f);
  hw::sort(keys, hw::Ascending());
  hw::sort(points, hw::NearestTo{30.1f});
}
