#include "interop/recycled_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <mutex>

namespace pyops {
namespace {

// NumPy's PyDataMem_Handler.
struct MemoryHandler {
  std::array<char, 127> name;
  uint8_t version;
  void* context;
  void* (*allocate)(void* context, size_t bytes);
  void* (*allocate_zeros)(void* context, size_t count, size_t bytes_each);
  void* (*resize)(void* context, void* memory, size_t bytes);
  void (*free)(void* context, void* memory, size_t bytes);
};

constexpr const char* kHandlerCapsule = "mem_handler";
// Places in the table of NumPy's C API.
constexpr int kSetHandler = 304;
constexpr int kDefaultHandler = 306;

constexpr size_t kMostKeptBytes = size_t{1} << 30;
constexpr size_t kHugePageBytes = 2 << 20;

struct Block {
  void* memory = nullptr;
  size_t bytes = 0;
};

MemoryHandler numpy_handler;
std::mutex mutex;
// The latest first.
std::array<Block, 8> kept;

void release(Block& block) {
  if (block.memory != nullptr) numpy_handler.free(numpy_handler.context, block.memory, block.bytes);
  block = {};
}

// The system may then take the pages back when it needs them. Whole huge pages aren't split.
void offer_to_system(const Block& block) {
  const auto start = std::bit_cast<uintptr_t>(block.memory);
  const uintptr_t first = (start + kHugePageBytes - 1) & -kHugePageBytes;
  const uintptr_t last = (start + block.bytes) & -kHugePageBytes;
  if (first < last) madvise(std::bit_cast<void*>(first), last - first, MADV_FREE);
}

void* allocate(void* context, size_t bytes) {
  const std::scoped_lock lock(mutex);
  if (auto* found = std::ranges::find(kept, bytes, &Block::bytes); found != kept.end()) {
    void* memory = found->memory;
    *std::shift_left(found, kept.end(), 1) = {};
    return memory;
  }
  if (void* memory = numpy_handler.allocate(context, bytes)) return memory;
  std::ranges::for_each(kept, release);
  return numpy_handler.allocate(context, bytes);
}

void keep(void* /*context*/, void* memory, size_t bytes) {
  Block freed{memory, bytes};
  if (bytes > kMostKeptBytes) return release(freed);
  offer_to_system(freed);
  const std::scoped_lock lock(mutex);
  release(kept.back());
  std::shift_right(kept.begin(), kept.end(), 1);
  kept.front() = freed;
  size_t total = 0;
  for (Block& block : kept) {
    total += block.bytes;
    if (total > kMostKeptBytes) release(block);
  }
}

PyObject* recycling_handler(PyObject* numpy_default) {
  static MemoryHandler handler;
  handler = numpy_handler =
      *static_cast<MemoryHandler*>(PyCapsule_GetPointer(numpy_default, kHandlerCapsule));
  handler.name = {"pyops"};
  handler.version = 1;
  handler.allocate = allocate;
  handler.free = keep;
  return PyCapsule_New(&handler, kHandlerCapsule, nullptr);
}

}  // namespace

PyObject* with_recycled_memory(PyObject* numpy_api, PyObject* make) {
  void** table = static_cast<void**>(PyCapsule_GetPointer(numpy_api, nullptr));
  const auto set_handler = reinterpret_cast<PyObject* (*)(PyObject*)>(table[kSetHandler]);
  PyObject* numpy_default = *static_cast<PyObject**>(table[kDefaultHandler]);
  static PyObject* const recycling = recycling_handler(numpy_default);

  PyObject* previous = set_handler(recycling);
  if (previous == nullptr) return nullptr;
  // A program that has set a handler of its own gets that one's memory.
  if (previous != numpy_default) Py_DecRef(set_handler(previous));
  PyObject* made = PyObject_CallFunction(make, nullptr);
  PyObject *kind = nullptr, *error = nullptr, *traceback = nullptr;
  PyErr_Fetch(&kind, &error, &traceback);
  Py_DecRef(set_handler(previous));
  Py_DecRef(previous);
  PyErr_Restore(kind, error, traceback);
  return made;
}

}  // namespace pyops
