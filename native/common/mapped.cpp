#include "mapped.h"

#ifdef _WIN32
feedline::MapWatch::MapWatch(Bytes, int64_t*, int64_t) {}
feedline::MapWatch::~MapWatch() {}
#else
#include <signal.h>
#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <stdexcept>

namespace feedline {
namespace {

// A signal handler must take no lock, and a forked child could inherit one that is held. So slots
// are claimed with atomics, and `size` is set last and cleared first.
struct Slot {
  std::atomic<bool> taken;
  std::atomic<uintptr_t> start, size;
  std::atomic<int64_t*> faulted;
  std::atomic<int64_t> number;
};

constexpr size_t kSlots = 1 << 16;  // Linux allows a process about as many maps.
Slot slots[kSlots];
struct sigaction earlier;
std::atomic<bool> passed_on;

bool replace_with_zeros(uintptr_t address) {
  for (Slot& slot : slots) {
    const uintptr_t start = slot.start, size = slot.size;
    if (address - start >= size || start != slot.start) continue;
    __atomic_store_n(slot.faulted.load(), slot.number.load(), __ATOMIC_SEQ_CST);
    const int flags = MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS | MAP_NORESERVE;
    return mmap(reinterpret_cast<void*>(start), size, PROT_READ, flags, -1, 0) != MAP_FAILED;
  }
  return false;
}

void on_bus_error(int, siginfo_t* info, void*) {
  const int saved = errno, code = info->si_code;
  const bool is_fault = code == BUS_ADRERR || code == BUS_OBJERR || code == BUS_ADRALN;
  if (!is_fault || !replace_with_zeros(reinterpret_cast<uintptr_t>(info->si_addr))) {
    // The earlier handler may itself pass the signal back to this one.
    if (passed_on.exchange(true))
      signal(SIGBUS, SIG_DFL);
    else
      sigaction(SIGBUS, &earlier, nullptr);
    if (!is_fault) raise(SIGBUS);  // A fault comes again by itself.
  }
  errno = saved;
}

// PyTorch and `faulthandler` may install their own handlers at any time, so each watch calls this.
void install_handler() {
  struct sigaction current, ours = {};
  sigaction(SIGBUS, nullptr, &current);
  if ((current.sa_flags & SA_SIGINFO) && current.sa_sigaction == on_bus_error) return;
  earlier = current;
  passed_on = false;
  ours.sa_sigaction = on_bus_error;
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigemptyset(&ours.sa_mask);
  sigaction(SIGBUS, &ours, nullptr);
}

}  // namespace

MapWatch::MapWatch(Bytes map, int64_t* faulted, int64_t number) {
  while (slots[slot_].taken || slots[slot_].taken.exchange(true))
    if (++slot_ == kSlots) throw std::length_error("too many files are mapped at once");
  Slot& slot = slots[slot_];
  slot.faulted = faulted;
  slot.number = number;
  slot.start = reinterpret_cast<uintptr_t>(map.data());
  slot.size = map.size();
  install_handler();
}

MapWatch::~MapWatch() {
  slots[slot_].size = 0;
  slots[slot_].taken = false;
}

}  // namespace feedline
#endif
