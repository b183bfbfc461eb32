// The one place where exceptions stop and become a status and a message.
#pragma once

#include "common/error.h"

namespace pyops {

// Records the exception in flight as this thread's last error.
pyops_status record_current_exception() noexcept;

template <class Body>
pyops_status barrier(const Body& body) noexcept {
  try {
    body();
    return PYOPS_OK;
  } catch (...) {
    return record_current_exception();
  }
}

template <class T>
T& required(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail(PYOPS_ERROR_VALUE, "`", name, "` is null");
  return *pointer;
}

template <class T>
std::span<const T> required_list(const T* items, int32_t count, std::string_view name) {
  if (count < 0) fail(PYOPS_ERROR_VALUE, "`", name, "` has the negative count ", count);
  if (count == 0) return {};
  return {&required(items, name), static_cast<size_t>(count)};
}

}  // namespace pyops
