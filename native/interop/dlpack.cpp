#include "interop/dlpack.h"

#include <memory>
#include <vector>

#include "api/barrier.h"
#include "cuda/runtime.h"

namespace pyops {
namespace {

// DLManagedTensor
struct Legacy {
  static constexpr const char* kCapsuleName = "dltensor";
  pyops_dlpack_tensor tensor;
  void* context;
  void (*deleter)(Legacy*);
};

// DLManagedTensorVersioned
struct Versioned {
  static constexpr const char* kCapsuleName = "dltensor_versioned";
  uint32_t major = 1;
  uint32_t minor = 0;
  void* context = nullptr;
  void (*deleter)(Versioned*) = nullptr;
  uint64_t flags = 0;
  pyops_dlpack_tensor tensor{};
};

template <class Managed>
struct Export {
  Managed managed;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  PyObject* owner;
};

template <class Managed>
void delete_export(Managed* managed) {
  const std::unique_ptr<Export<Managed>> record(static_cast<Export<Managed>*>(managed->context));
  if (Py_IsInitialized() == 0) return;  // the process is ending, and takes the memory with it
  const int state = PyGILState_Ensure();
  Py_DecRef(record->owner);
  PyGILState_Release(state);
}

// A consumer renames the capsule, and calls the deleter itself.
template <class Managed>
void destroy_capsule(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, Managed::kCapsuleName) == 0) return;
  delete_export(static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kCapsuleName)));
}

template <class Managed>
PyObject* make_capsule(Managed managed, const pyops_dlpack_tensor& tensor, PyObject* owner) {
  auto record = std::make_unique<Export<Managed>>(
      Export<Managed>{managed,
                      {tensor.shape, tensor.shape + tensor.rank},
                      {tensor.strides, tensor.strides + tensor.rank},
                      owner});
  record->managed.tensor = tensor;
  record->managed.tensor.shape = record->shape.data();
  record->managed.tensor.strides = record->strides.data();
  record->managed.deleter = delete_export<Managed>;
  Managed& exported = record->managed;
  PyObject* capsule = PyCapsule_New(&exported, Managed::kCapsuleName, destroy_capsule<Managed>);
  if (capsule == nullptr) return nullptr;
  exported.context = record.release();
  Py_IncRef(owner);
  return capsule;
}

}  // namespace
}  // namespace pyops

using namespace pyops;

PyObject* pyops_dlpack_capsule(const pyops_dlpack_tensor* tensor, int32_t versioned, uint64_t flags,
                               PyObject* owner) {
  try {
    return versioned != 0 ? make_capsule(Versioned{.flags = flags}, *tensor, owner)
                          : make_capsule(Legacy{}, *tensor, owner);
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  }
}

pyops_status pyops_dlpack_locate(const void* address, pyops_device* device) {
  return barrier([&] { required(device, "device") = cuda::device_holding(address); });
}

pyops_status pyops_dlpack_wait_for_consumers(pyops_device device, void* waiter) {
  return barrier([&] {
    const cuda::DeviceScope scope(device);
    // A graph can't depend on work outside it.
    if (!cuda::is_capturing(waiter)) cuda::stream_wait_for_all(waiter);
  });
}
