// The one exception type, which the C entry points turn into a status and a message.
#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "pyops.h"

namespace pyops {

class Error : public std::runtime_error {
 public:
  Error(pyops_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}
  [[nodiscard]] pyops_status status() const { return status_; }

 private:
  pyops_status status_;
};

inline void append(std::string& text, std::string_view part) { text += part; }
inline void append(std::string& text, int64_t number) { text += std::to_string(number); }

// As Python prints a tuple.
inline void append(std::string& text, std::span<const int64_t> numbers) {
  text += '(';
  for (size_t i = 0; i < numbers.size(); ++i) {
    text += (i > 0 ? ", " : "") + std::to_string(numbers[i]);
  }
  text += numbers.size() == 1 ? ",)" : ")";
}

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

template <class... Parts>
[[noreturn]] void fail(pyops_status status, const Parts&... parts) {
  throw Error(status, concat(parts...));
}

// Runs `body`, putting the operator's name before the message of any error.
template <class Body>
auto naming_errors(std::string_view name, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    fail(error.status(), name, ": ", error.what());
  }
}

}  // namespace pyops
