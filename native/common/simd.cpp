#include "simd.h"

#ifdef AVX2_TARGET
#ifdef _MSC_VER
#include <intrin.h>
#endif

namespace feedline {

bool has_avx2() {
  static const bool found = []() -> bool {
#ifdef _MSC_VER
    constexpr int kFmaAndXsave = 1 << 12 | 1 << 27, kAvx2AndBmi = 1 << 3 | 1 << 5 | 1 << 8;
    int basic[4], extended[4];
    __cpuid(basic, 1);
    __cpuidex(extended, 7, 0);
    return (basic[2] & kFmaAndXsave) == kFmaAndXsave &&
           (extended[1] & kAvx2AndBmi) == kAvx2AndBmi &&
           (_xgetbv(0) & 6) == 6;  // The system saves the wide registers.
#else
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") &&
           __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("fma");
#endif
  }();
  return found;
}

}  // namespace feedline
#endif
