#include "interop/builtins.h"

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <string_view>
#include <vector>

#include "api/barrier.h"
#include "cuda/runtime.h"
#include "cuda/transfer.h"
#include "interop/recycled_memory.h"

namespace pyops {
namespace {

// The start of NumPy's PyArray_Descr and PyArrayObject, which its C ABI fixes.
struct NumpyDtype {
  PyObject head;
  void* scalar_type;
  char kind, letter, byte_order, flags;
  int number;
};

struct NumpyArray {
  PyObject head;
  void* data;
  int rank;
  const int64_t* shape;
  const int64_t* strides;
  PyObject* base;
  const NumpyDtype* dtype;
};

using Arguments = std::span<PyObject* const>;

int64_t integer(PyObject* number) {
  return static_cast<int64_t>(PyLong_AsUnsignedLongMask(number));
}
pyops_device device(PyObject* number) { return static_cast<pyops_device>(integer(number)); }
void* pointer(PyObject* number) { return std::bit_cast<void*>(integer(number)); }

PyObject* bad_argument() {
  PyErr_BadArgument();
  return nullptr;
}

// Runs `call` without the GIL, and gives Python `result`. No destructor may take the GIL back: at
// exit, that ends a daemon thread by unwinding it.
template <class Call>
PyObject* checked(PyObject* check, const Call& call, void* const& result = nullptr) {
  if (PyErr_Occurred() != nullptr) return nullptr;  // an argument was no int
  void* thread = PyEval_SaveThread();
  const pyops_status status = call();
  PyEval_RestoreThread(thread);
  return status == PYOPS_OK ? PyLong_FromVoidPtr(result)
                            : PyObject_CallFunction(check, "i", status);
}

const NumpyArray& as_array(PyObject* object) { return *reinterpret_cast<NumpyArray*>(object); }

template <class AddressAt>
PyObject* run_plan(PyObject* check, PyObject* plan_address, std::ptrdiff_t operands,
                   const AddressAt& address_at, const pyops_context& context) {
  std::array<void*, PYOPS_MAX_OPERANDS> few{};
  std::vector<void*> many(operands > PYOPS_MAX_OPERANDS ? operands : 0);
  void** data = many.empty() ? few.data() : many.data();
  for (std::ptrdiff_t i = 0; i < operands; ++i) data[i] = address_at(i);
  const auto* plan = static_cast<const pyops_plan*>(pointer(plan_address));
  return checked(check, [&] { return pyops_run(plan, data, &context); });
}

PyObject* run(PyObject* check, Arguments given) {
  const auto address_at = [&](std::ptrdiff_t i) { return pointer(PyList_GetItem(given[1], i)); };
  return run_plan(check, given[0], PyList_Size(given[1]), address_at,
                  {.workspace = pointer(given[2]),
                   .workspace_bytes = integer(given[3]),
                   .stream = pointer(given[4]),
                   .status_word = static_cast<uint64_t*>(pointer(given[5])),
                   .threads = 0,
                   .seed = static_cast<uint64_t>(integer(given[6]))});
}

PyObject* run_on_arrays(PyObject* check, Arguments given) {
  const std::ptrdiff_t inputs = PyTuple_Size(given[1]);
  const auto address_at = [&](std::ptrdiff_t i) {
    return as_array(i < inputs ? PyTuple_GetItem(given[1], i) : given[2]).data;
  };
  pyops_context context{};
  context.seed = integer(given[3]);
  return run_plan(check, given[0], inputs + 1, address_at, context);
}

PyObject* gpu_allocate(PyObject* check, Arguments given) {
  void* memory = nullptr;
  const auto call = [&, gpu = device(given[0]), bytes = integer(given[1]),
                     stream = pointer(given[2])] {
    return pyops_gpu_allocate(gpu, bytes, stream, &memory);
  };
  return checked(check, call, memory);
}

PyObject* gpu_free(PyObject* check, Arguments given) {
  return checked(check,
                 [gpu = device(given[0]), memory = pointer(given[1]), stream = pointer(given[2])] {
                   return pyops_gpu_free(gpu, memory, stream);
                 });
}

template <auto copy>
PyObject* gpu_copy(PyObject* check, Arguments given) {
  return checked(check, [gpu = device(given[0]), to = pointer(given[1]), from = pointer(given[2]),
                         bytes = integer(given[3]), stream = pointer(given[4])] {
    return barrier([&] {
      const cuda::DeviceScope scope(gpu);
      copy(to, from, bytes, stream);
    });
  });
}

PyObject* numpy_address(PyObject* ndarray, Arguments given) {
  if (given[0]->type != ndarray) return bad_argument();
  return PyLong_FromVoidPtr(as_array(given[0]).data);
}

// Appends what a plan depends on, unless the object is no plain, native-endian array.
bool describe(PyObject* object, PyObject* ndarray, std::vector<int64_t>& facts) {
  constexpr char kSwapped = std::endian::native == std::endian::little ? '>' : '<';
  constexpr uintptr_t kWidestElement = 16;
  if (object->type != ndarray) return false;
  const NumpyArray& array = as_array(object);
  const int alignment = std::countr_zero(std::bit_cast<uintptr_t>(array.data) | kWidestElement);
  facts.insert(facts.end(), {array.dtype->number, alignment, array.rank});
  facts.insert(facts.end(), array.shape, array.shape + array.rank);
  facts.insert(facts.end(), array.strides, array.strides + array.rank);
  return array.dtype->byte_order != kSwapped;
}

PyObject* numpy_layouts(PyObject* ndarray, Arguments given) {
  const std::ptrdiff_t count = PyTuple_Size(given[0]);
  if (count < 0) return nullptr;
  thread_local std::vector<int64_t> kept;
  std::vector<int64_t>& facts = kept;
  facts.clear();
  for (std::ptrdiff_t i = 0; i < count; ++i) {
    if (!describe(PyTuple_GetItem(given[0], i), ndarray, facts)) return Py_BuildValue("");
  }
  const auto bytes = std::as_bytes(std::span(facts));
  return PyBytes_FromStringAndSize(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
}

PyObject* recycled(PyObject* numpy_api, Arguments given) {
  return with_recycled_memory(numpy_api, given[0]);
}

template <PyObject* (*function)(PyObject*, Arguments), std::ptrdiff_t arity>
PyObject* builtin(PyObject* bound, PyObject* const* arguments, std::ptrdiff_t count) {
  try {
    return count == arity ? function(bound, {arguments, arity}) : bad_argument();
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  }
}

std::array builtins{
    PyMethodDef{"run", builtin<run, 7>},
    PyMethodDef{"run_on_arrays", builtin<run_on_arrays, 4>},
    PyMethodDef{"gpu_allocate", builtin<gpu_allocate, 3>},
    PyMethodDef{"gpu_free", builtin<gpu_free, 3>},
    PyMethodDef{"gpu_copy", builtin<gpu_copy<cuda::copy>, 5>},
    PyMethodDef{"gpu_start_copy", builtin<gpu_copy<cuda::start_copy>, 5>},
    PyMethodDef{"numpy_layouts", builtin<numpy_layouts, 1>},
    PyMethodDef{"numpy_address", builtin<numpy_address, 1>},
    PyMethodDef{"recycled", builtin<recycled, 1>},
};

}  // namespace
}  // namespace pyops

PyObject* pyops_python_builtin(const char* name, PyObject* bound) {
  auto* found = std::ranges::find(pyops::builtins, std::string_view(name), &PyMethodDef::name);
  if (found == pyops::builtins.end()) return pyops::bad_argument();
  return PyCMethod_New(found, bound, nullptr, nullptr);
}
