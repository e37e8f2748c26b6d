#pragma once

// The evaluator's inner loops are plain C++, which the compiler turns into SIMD instructions. On x86 that
// takes AVX2 and FMA, which the build does not assume.

#ifdef __x86_64__
#define KILN_SIMD [[gnu::target("avx2,fma"), gnu::flatten]]
#else
#define KILN_SIMD [[gnu::flatten]]
#endif

/// Ahead of a loop in which no trip reads what another writes.
#ifdef __clang__
#define KILN_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define KILN_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace kiln::reference {

/// Whether this processor can run a KILN_SIMD function.
inline bool has_simd() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") != 0 && __builtin_cpu_supports("fma") != 0;
#else
  return true;
#endif
}

template <auto function, class... Args>
KILN_SIMD auto compiled_for_simd(Args... args) {
  return function(args...);
}

/// Calls `function`, compiled for this processor.
template <auto function, class... Args>
auto with_simd(Args... args) {
  return has_simd() ? compiled_for_simd<function, Args...>(args...) : function(args...);
}

}  // namespace kiln::reference
