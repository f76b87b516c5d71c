// malloc and its kin, which note each block's size so that a copy past its end can be caught.
// `new` and the standard containers come here too.
#include <pthread.h>
#include <search.h>
#include <stddef.h>

#include "channel.h"

extern "C" {
void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void __libc_free(void*);
}

namespace halotile {
namespace {

void* tree;
pthread_mutex_t tree_lock = PTHREAD_MUTEX_INITIALIZER;
thread_local bool holds_tree;  // The tree's own nodes come from malloc, and are not noted.

struct TreeGuard {
  TreeGuard() {
    holds_tree = true;
    pthread_mutex_lock(&tree_lock);
  }
  ~TreeGuard() {
    pthread_mutex_unlock(&tree_lock);
    holds_tree = false;
  }
};

// Blocks that overlap are equal, so that a search for one byte finds its block.
int compare(const void* left, const void* right) {
  const Block &a = *(const Block*)left, &b = *(const Block*)right;
  return (a.start >= b.start + b.bytes) - (b.start >= a.start + a.bytes);
}

Block* find(uintptr_t address) {
  Block key = {address, 1};
  Block** node = (Block**)tfind(&key, &tree, compare);
  return node ? *node : nullptr;
}

void* note(void* start, size_t bytes) {
  if (!start || !bytes || holds_tree) return start;
  TreeGuard guard;
  if (Block* block = (Block*)__libc_malloc(sizeof(Block))) {
    *block = {(uintptr_t)start, bytes};
    tsearch(block, &tree, compare);
  }
  return start;
}

void forget(void* start) {
  if (!start || holds_tree) return;
  TreeGuard guard;
  if (Block* block = find((uintptr_t)start)) {
    tdelete(block, &tree, compare);
    __libc_free(block);
  }
}

}  // namespace

Block block_at(uintptr_t address) {
  TreeGuard guard;
  Block* block = find(address);
  return block ? *block : Block{};
}

}  // namespace halotile

using halotile::forget, halotile::note;

extern "C" void free(void* start) {
  forget(start);
  __libc_free(start);
}

extern "C" void* malloc(size_t bytes) { return note(__libc_malloc(bytes), bytes); }

extern "C" void* calloc(size_t count, size_t size) {
  return note(__libc_calloc(count, size), count * size);
}

extern "C" void* realloc(void* start, size_t bytes) {
  forget(start);
  return note(__libc_realloc(start, bytes), bytes);
}
