#pragma once

#if defined(__x86_64__)
#include <fpu_control.h>
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace kiln::ir {

/// Puts this thread in IEEE 754's default mode while it lives. The caller's may flush subnormals, as a
/// program linked with -ffast-math does, round another way, or trap. It takes nanoseconds, so whatever
/// computes with floats on a caller's thread makes one.
class DefaultFloatMode {
 public:
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
#if defined(__x86_64__)
  DefaultFloatMode() {
    _FPU_GETCW(x87_);
    if (differs()) set(standard_sse, _FPU_DEFAULT);
  }
  ~DefaultFloatMode() {
    if (differs()) set(sse_, x87_);
  }

 private:
  static constexpr unsigned standard_sse = 0x1f80;
  static constexpr unsigned sticky_flags = 0x3f;

  bool differs() const { return (sse_ & ~sticky_flags) != standard_sse || x87_ != _FPU_DEFAULT; }
  [[gnu::noinline]] static void set(unsigned sse, fpu_control_t x87) {
    _mm_setcsr(sse);
    _FPU_SETCW(x87);
  }

  unsigned sse_ = _mm_getcsr();
  fpu_control_t x87_ = 0;  ///< The C library rounds decimal numbers by it.
#else
  DefaultFloatMode() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatMode() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_ = {};
#endif
};

}  // namespace kiln::ir
