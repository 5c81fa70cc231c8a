/* What the compiler and the processor offer. A vector has LANES floats: 16 for AVX-512, 8 for AVX2,
 * 4 for SSE2, NEON and WebAssembly, and otherwise 1. Define KCC_MAX_LANES to allow only so many. */
#ifndef KCC_MAX_LANES
#define KCC_MAX_LANES 16
#endif

#if defined(__clang__) || (defined(__GNUC__) && __GNUC__ >= 9)
#define HAS_EXTENSIONS 1
#else
#define HAS_EXTENSIONS 0
#endif

#ifdef __has_builtin
#define HAS_BUILTIN(name) __has_builtin(name)
#else
#define HAS_BUILTIN(name) 0
#endif

#if (defined(__x86_64__) || defined(__i386__)) && defined(__SSE2__)
#define IS_X86 1
#else
#define IS_X86 0
#endif

#if !HAS_EXTENSIONS || KCC_MAX_LANES < 4
#define BASELINE_LANES 1
#elif IS_X86 && defined(__AVX512F__) && KCC_MAX_LANES >= 16
#define BASELINE_LANES 16
#elif IS_X86 && defined(__AVX2__) && defined(__FMA__) && KCC_MAX_LANES >= 8
#define BASELINE_LANES 8
#elif IS_X86 || defined(__ARM_NEON) || defined(__wasm_simd128__)
#define BASELINE_LANES 4
#else
#define BASELINE_LANES 1
#endif

#if BASELINE_LANES == 4 && defined(__ARM_NEON)
#include <arm_neon.h>
#endif

/* Whether to build for wider vectors too, and choose at run time. Not on Windows, where GCC does
 * not align the stack for them, and Clang's check of the processor needs another library. */
#if IS_X86 && BASELINE_LANES == 4 && KCC_MAX_LANES >= 8 && !defined(_WIN32)
#define DISPATCH 1
#else
#define DISPATCH 0
#endif

#if defined(__aarch64__)
#define REGISTERS (LANES > 1 ? 32 : 16)
#else
#define REGISTERS (LANES == 16 ? 32 : 16)
#endif

/* A KERNEL is inlined into each LAYER, where its sizes are constants, so that its short loops are
 * unrolled and its sums stay in registers. In a build for debugging that would only take stack. */
#if HAS_EXTENSIONS && defined(__OPTIMIZE__) && !defined(__SANITIZE_ADDRESS__)
#define KERNEL static inline __attribute__((always_inline, unused)) INSTRUCTIONS
#define UNROLL _Pragma("GCC unroll 16")
#elif HAS_EXTENSIONS
#define KERNEL static inline __attribute__((unused)) INSTRUCTIONS
#define UNROLL
#elif defined(_MSC_VER)
#define KERNEL static __forceinline
#define UNROLL
#else
#define KERNEL static inline
#define UNROLL
#endif

#if defined(__clang__)
#define DO_NOT_UNROLL _Pragma("clang loop unroll(disable)")
#pragma clang diagnostic ignored "-Wpass-failed"
#undef UNROLL
#define UNROLL _Pragma("clang loop unroll(full)")
#define LAYER static __attribute__((noinline)) INSTRUCTIONS
#elif HAS_EXTENSIONS
#define DO_NOT_UNROLL _Pragma("GCC unroll 1")
#define LAYER static __attribute__((noinline, noclone)) INSTRUCTIONS
#else
#define DO_NOT_UNROLL
#define LAYER static
#endif

/* These passes of GCC take a third of the build, and gain nothing on code that is already vectorised. */
#if IS_X86 && BASELINE_LANES > 1 && defined(__OPTIMIZE__) && !defined(__clang__)
#define CHANGES_OPTIONS
#pragma GCC push_options
#pragma GCC optimize("no-tree-pre", "no-code-hoisting", "no-tree-vrp", "no-thread-jumps", "no-tree-pta")
#pragma GCC optimize("no-tree-vectorize", "no-tree-loop-distribute-patterns", "no-gcse", "no-schedule-insns2")
#endif

/* The variant for processors without AVX2 is seldom run, so it has small tiles, which build quickly. */
#define IS_FALLBACK (DISPATCH && LANES == 4)

#if BASELINE_LANES > 1
#define ALIGNED __attribute__((aligned(64)))
#else
#define ALIGNED
#endif

#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define PARTS(whole, part) (((whole) + (part) - 1) / (part))
