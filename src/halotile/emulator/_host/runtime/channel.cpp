#include "channel.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>
#include <unwind.h>

#include <iostream>

extern "C" char __executable_start;

namespace halotile {
namespace {

constexpr int MAX_FRAMES = 32;

struct Question {
  char name[64];
  int64_t arguments[MAX_ARGUMENTS];
  uintptr_t frames[MAX_FRAMES];
};

enum Verb : int64_t { ANSWER, READ, WRITE, PRINT, MAP, UNMAP, PROTECT, FIND_BLOCK, STOP };

struct Errand {
  Verb verb;
  char* address;
  int64_t bytes;
  int64_t value;
};

struct Outcome {
  int64_t first, second;
};

int channel = -1;
int memory_file = -1;  // Its start carries copies, and the rest is device memory.
pthread_mutex_t turn = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

// If the emulator has gone, nothing is left to do.
template <class Message> void put(const Message& message) {
  while (send(channel, &message, sizeof message, MSG_NOSIGNAL) < 0) {
    if (errno != EINTR) _exit(EXIT_FAILURE);
  }
}

Errand next_errand() {
  Errand errand;
  for (ssize_t got; (got = recv(channel, &errand, sizeof errand, 0)) != sizeof errand;) {
    if (got >= 0 || errno != EINTR) _exit(EXIT_FAILURE);
  }
  return errand;
}

void print(int64_t bytes) {
  char piece[4096];
  for (int64_t done = 0, got; done < bytes; done += got) {
    got = pread(memory_file, piece, bytes - done < 4096 ? bytes - done : 4096, done);
    if (got <= 0) return;
    fwrite(piece, 1, got, stdout);
  }
}

// The system makes the copies, so that a bad address gives a short count and not a crash.
Outcome perform(const Errand& errand) {
  auto [verb, address, bytes, value] = errand;
  switch (verb) {
    case READ:
      return {pwrite(memory_file, address, bytes, 0)};
    case WRITE:
      return {pread(memory_file, address, bytes, 0)};
    case PRINT:
      print(bytes);
      return {};
    case MAP: {
      void* mapped = mmap(address, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory_file, value);
      if (mapped != address && mapped != MAP_FAILED) munmap(mapped, bytes);
      return {mapped == address};
    }
    case UNMAP:
      return {munmap(address, bytes)};
    case PROTECT:
      return {mprotect(address, bytes, value)};
    case FIND_BLOCK: {
      Block block = block_at((uintptr_t)address);
      return {(int64_t)block.start, (int64_t)block.bytes};
    }
    default:
      fflush_unlocked(stdout);  // another thread may hold its lock for good
      std::cout.flush();        // it has a buffer of its own after sync_with_stdio(false)
      _exit(EXIT_FAILURE);
  }
}

struct Trace {
  uintptr_t *next, *end;
};

// A return address may belong to the next line. The address of a crash is exact.
_Unwind_Reason_Code note_frame(_Unwind_Context* frame, void* state) {
  Trace& trace = *(Trace*)state;
  int is_exact = 0;
  uintptr_t address = _Unwind_GetIPInfo(frame, &is_exact);
  if (!address || trace.next == trace.end) return _URC_END_OF_STACK;
  *trace.next++ = address - !is_exact;
  return _URC_NO_REASON;
}

// The emulator answers only if the instruction may be tried again.
void on_crash(int signal, siginfo_t* info, void*) { ask("crash", signal, info->si_addr); }

void catch_crashes() {
  static char spare_stack[1 << 17];  // the program's own may have overflowed
  stack_t stack = {spare_stack, 0, sizeof spare_stack};
  sigaltstack(&stack, nullptr);
  struct sigaction action = {};
  action.sa_sigaction = on_crash;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  const int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
  for (int signal : signals) sigaction(signal, &action, nullptr);
}

// This runs before the constructors of the program's variables, which may call CUDA.
__attribute__((constructor(101))) void connect_to_emulator() {
  const char* files = getenv("HALOTILE_RUN_FILES");
  if (!files || sscanf(files, "%d %d", &channel, &memory_file) != 2) {
    fputs("This program runs only under `halotile run`.\n", stderr);
    _exit(EXIT_FAILURE);
  }
  unsetenv("HALOTILE_RUN_FILES");
  fcntl(channel, F_SETFD, FD_CLOEXEC);
  fcntl(memory_file, F_SETFD, FD_CLOEXEC);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  catch_crashes();
  ask("start", &__executable_start);
}

}  // namespace

int ask(const char* name, const int64_t (&arguments)[MAX_ARGUMENTS]) {
  int saved_errno = errno;
  Question question = {};
  strncpy(question.name, name, sizeof question.name - 1);
  memcpy(question.arguments, arguments, sizeof arguments);
  Trace trace = {question.frames, question.frames + MAX_FRAMES};
  _Unwind_Backtrace(note_frame, &trace);
  pthread_mutex_lock(&turn);
  put(question);
  Errand errand;
  while ((errand = next_errand()).verb != ANSWER) put(perform(errand));
  pthread_mutex_unlock(&turn);
  errno = saved_errno;
  return errand.value;
}

}  // namespace halotile
