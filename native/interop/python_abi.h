// What pyops uses of Python's stable ABI, so that one library serves every version from 3.10.
// Weak, so that it also loads in programs without Python.
#pragma once

#include <cstddef>

extern "C" {

struct PyObject {
  std::ptrdiff_t references;
  void* type;
};

struct PyMethodDef {
  static constexpr int kFastCall = 0x80;

  const char* name;
  PyObject* (*call)(PyObject* self, PyObject* const* arguments, std::ptrdiff_t count);
  int flags = kFastCall;
  const char* documentation = nullptr;
};

[[gnu::weak]] int Py_IsInitialized();
[[gnu::weak]] void Py_IncRef(PyObject* object);
[[gnu::weak]] void Py_DecRef(PyObject* object);
[[gnu::weak]] int PyGILState_Ensure();
[[gnu::weak]] void PyGILState_Release(int state);
[[gnu::weak]] void* PyEval_SaveThread();
[[gnu::weak]] void PyEval_RestoreThread(void* thread);

[[gnu::weak]] int PyErr_BadArgument();
[[gnu::weak]] PyObject* PyErr_NoMemory();
[[gnu::weak]] PyObject* PyErr_Occurred();
[[gnu::weak]] void PyErr_Fetch(PyObject** kind, PyObject** error, PyObject** traceback);
[[gnu::weak]] void PyErr_Restore(PyObject* kind, PyObject* error, PyObject* traceback);

[[gnu::weak]] PyObject* PyCapsule_New(void* pointer, const char* name,
                                      void (*destructor)(PyObject*));
[[gnu::weak]] int PyCapsule_IsValid(PyObject* capsule, const char* name);
[[gnu::weak]] void* PyCapsule_GetPointer(PyObject* capsule, const char* name);

[[gnu::weak]] PyObject* PyCMethod_New(PyMethodDef* method, PyObject* self, PyObject* module,
                                      void* type);
[[gnu::weak]] PyObject* PyObject_CallFunction(PyObject* callable, const char* format, ...);
[[gnu::weak]] PyObject* PyBytes_FromStringAndSize(const char* bytes, std::ptrdiff_t size);
[[gnu::weak]] std::ptrdiff_t PyList_Size(PyObject* list);
[[gnu::weak]] PyObject* PyList_GetItem(PyObject* list, std::ptrdiff_t position);
[[gnu::weak]] std::ptrdiff_t PyTuple_Size(PyObject* tuple);
[[gnu::weak]] PyObject* PyTuple_GetItem(PyObject* tuple, std::ptrdiff_t position);
[[gnu::weak]] PyObject* Py_BuildValue(const char* format, ...);
[[gnu::weak]] unsigned long PyLong_AsUnsignedLongMask(PyObject* number);
[[gnu::weak]] PyObject* PyLong_FromVoidPtr(const void* pointer);
}
