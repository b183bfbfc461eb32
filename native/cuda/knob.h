#pragma once
#include <cstdlib>
inline int knob(const char* name, int fallback) {
  const char* text = std::getenv(name);
  return text != nullptr && *text ? std::atoi(text) : fallback;
}
