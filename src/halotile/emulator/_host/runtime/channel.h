// The line from a program to the emulator. process.py is its other end.
#pragma once

#include <stdint.h>

namespace halotile {

constexpr int MAX_ARGUMENTS = 16;

// Ask the emulator, do its errands in this process's memory, and return its answer.
int ask(const char* name, const int64_t (&arguments)[MAX_ARGUMENTS]);

template <class... Arguments> int ask(const char* name, Arguments... arguments) {
  return ask(name, {(int64_t)arguments...});
}

struct Block {
  uintptr_t start, bytes;
};

// The block from malloc or new that holds an address, or one of no bytes.
Block block_at(uintptr_t address);

}  // namespace halotile
