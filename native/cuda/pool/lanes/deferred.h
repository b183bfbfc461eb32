#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <utility>

#include "common/kernel.h"

namespace pyops::cuda {

// A launch for addresses that suit no vector. Few calls have them, so the first of those plans it.
class DeferredLaunch {
 public:
  explicit DeferredLaunch(std::function<std::optional<Launch>()> prepare)
      : prepare_(std::move(prepare)) {}

  // False if there is none.
  bool run(const Call& call) {
    std::call_once(prepared_, [&] { launch_ = prepare_(); });
    if (launch_) launch_->run(call);
    return launch_.has_value();
  }

 private:
  std::function<std::optional<Launch>()> prepare_;
  std::once_flag prepared_;
  std::optional<Launch> launch_;
};

}  // namespace pyops::cuda
