// Tutorial 6: C++ objects in unified memory, which the host links and a kernel walks.
#include <cstdio>

class Managed {
 public:
  void *operator new(size_t len) {
    void *ptr;
    cudaMallocManaged(&ptr, len);
    return ptr;
  }
  void operator delete(void *ptr) { cudaFree(ptr); }
};

struct Node : public Managed {
  Node(int key, Node *next) : key(key), rank(-1), next(next) {}
  __host__ __device__ bool odd() const { return key & 1; }
  __device__ void visit(int at) { rank = at + threadIdx.x; }
  int key, rank;
  Node *next;
};

__global__ void walk(Node &head, long *sum) {
  int at = 0;
  for (Node *node = &head; node; node = node->next) {
    node->visit(at++);
    if (node->odd()) *sum += node->key;
  }
}

int main() {
  Node *head = nullptr;
  for (int i = 0; i < 200; i++) head = new Node(i * i, head);
  long *sum;
  cudaMallocManaged(&sum, sizeof *sum);
  *sum = 0;
  walk<<<1, 1>>>(*head, sum);
  cudaDeviceSynchronize();
  printf("sum of odd keys: %ld\n", *sum);
  while (Node *node = head) {
    if (node->rank % 66 == 0) printf("rank %d has key %d\n", node->rank, node->key);
    head = node->next;
    delete node;
  }
  cudaFree(sum);
}
