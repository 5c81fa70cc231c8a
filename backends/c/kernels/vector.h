/* Vectors of LANES floats, which the operators + - * / work on. Only this part differs by processor. */

#if LANES == 1
typedef float vec;
typedef uint32_t vec_bits;

KERNEL vec v_splat(float x) { return x; }
KERNEL vec v_load(const float *p) { return *p; }
KERNEL void v_store(float *p, vec v) { *p = v; }
KERNEL vec v_if_less(vec a, vec b, vec yes, vec no) { return a < b ? yes : no; }
KERNEL vec v_if_nan(vec a, vec no) { return a != a ? a : no; }
KERNEL vec v_from_integers(vec_bits n) { return (float)(int32_t)n; }
KERNEL vec_bits v_bits(vec v) { vec_bits n; memcpy(&n, &v, sizeof n); return n; }
KERNEL vec v_from_bits(vec_bits n) { vec v; memcpy(&v, &n, sizeof v); return v; }
#else
typedef float vec __attribute__((vector_size(4 * LANES)));
typedef uint32_t vec_bits __attribute__((vector_size(4 * LANES)));
typedef int32_t vec_ints __attribute__((vector_size(4 * LANES)));
typedef float vec_in_memory __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

KERNEL vec v_splat(float x) {
#if LANES == 16
    const vec v = {x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x};
#elif LANES == 8
    const vec v = {x, x, x, x, x, x, x, x};
#else
    const vec v = {x, x, x, x};
#endif
    return v;
}

KERNEL vec v_load(const float *p) { return *(const vec_in_memory *)(const void *)p; }
KERNEL void v_store(float *p, vec v) { *(vec_in_memory *)(void *)p = v; }
KERNEL vec_bits v_bits(vec v) { return (vec_bits)v; }
KERNEL vec v_from_bits(vec_bits n) { return (vec)n; }
KERNEL vec v_from_integers(vec_bits n) { return __builtin_convertvector((vec_ints)n, vec); }

#if LANES == 16
KERNEL vec v_if_less(vec a, vec b, vec yes, vec no) {
    const unsigned short less = __builtin_ia32_cmpps512_mask(a, b, 17, -1, 4);
#ifdef __clang__
    return __builtin_ia32_selectps_512(less, yes, no);
#else
    return __builtin_ia32_blendmps_512_mask(no, yes, less);
#endif
}
#elif LANES == 8
KERNEL vec v_if_less(vec a, vec b, vec yes, vec no) { return __builtin_ia32_blendvps256(no, yes, (vec)(a < b)); }
#else
KERNEL vec v_if_less(vec a, vec b, vec yes, vec no) {
    const vec_bits less = (vec_bits)(a < b);
    return (vec)((less & (vec_bits)yes) | (~less & (vec_bits)no));
}
#endif

KERNEL vec v_if_nan(vec a, vec no) {
    const vec_bits nan = (vec_bits)(a != a);
    return (vec)(nan | (vec_bits)no);
}
#endif

/* a * b + c, with one rounding where the processor can. */
KERNEL vec v_fma(vec a, vec b, vec c) {
#if LANES >= 8 && HAS_BUILTIN(__builtin_elementwise_fma)
    return __builtin_elementwise_fma(a, b, c);
#elif LANES == 16
    return __builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4);
#elif LANES == 8
    return __builtin_ia32_vfmaddps256(a, b, c);
#elif LANES == 4 && defined(__ARM_FEATURE_FMA)
    return (vec)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
#else
    return a * b + c;
#endif
}

/* A product that GCC may not fuse into a sum. Keras rounds it, which shows when the sum cancels. */
KERNEL vec v_mul(vec a, vec b) {
    vec ab = a * b;
#if defined(__GNUC__) && !defined(__clang__) && IS_X86
    __asm__("" : "+x"(ab));
#elif defined(__GNUC__) && !defined(__clang__) && defined(__aarch64__)
    __asm__("" : "+w"(ab));
#elif defined(__GNUC__) && !defined(__clang__)
    __asm__("" : "+m"(ab));
#endif
    return ab;
}

/* These two give `x` if either is NaN, so a bound lets a NaN through. */
#if LANES == 16 && defined(__clang__)
KERNEL vec v_at_least(vec bound, vec x) { return __builtin_ia32_maxps512(bound, x, 4); }
KERNEL vec v_at_most(vec bound, vec x) { return __builtin_ia32_minps512(bound, x, 4); }
#elif LANES == 16
KERNEL vec v_at_least(vec bound, vec x) { return __builtin_ia32_maxps512_mask(bound, x, x, -1, 4); }
KERNEL vec v_at_most(vec bound, vec x) { return __builtin_ia32_minps512_mask(bound, x, x, -1, 4); }
#elif LANES == 8
KERNEL vec v_at_least(vec bound, vec x) { return __builtin_ia32_maxps256(bound, x); }
KERNEL vec v_at_most(vec bound, vec x) { return __builtin_ia32_minps256(bound, x); }
#elif LANES == 4 && IS_X86
KERNEL vec v_at_least(vec bound, vec x) { return __builtin_ia32_maxps(bound, x); }
KERNEL vec v_at_most(vec bound, vec x) { return __builtin_ia32_minps(bound, x); }
#else
KERNEL vec v_at_least(vec bound, vec x) { return v_if_less(x, bound, bound, x); }
KERNEL vec v_at_most(vec bound, vec x) { return v_if_less(bound, x, bound, x); }
#endif

/* These two give NaN if either is NaN. */
KERNEL vec v_max(vec a, vec b) { return v_if_nan(a, v_at_least(a, b)); }
KERNEL vec v_min(vec a, vec b) { return v_if_nan(a, v_at_most(a, b)); }

KERNEL vec v_clip(vec x, float low, float high) { return v_at_most(v_splat(high), v_at_least(v_splat(low), x)); }
KERNEL vec v_abs(vec x) { return v_from_bits(v_bits(x) & 0x7FFFFFFFu); }

/* How many lanes the vector at `start` has, in a row of `size` floats. */
KERNEL int lanes_at(int start, int size) { return size % LANES == 0 || start + LANES <= size ? LANES : size % LANES; }

/* The first `n` lanes, and zeros. No other byte is read. */
KERNEL vec v_load_n(const float *p, int n) {
    if (LANES == 1 || n == LANES) return v_load(p);
#if LANES == 16
    return __builtin_ia32_loadups512_mask(p, v_splat(0), (unsigned short)((1 << n) - 1));
#elif LANES == 8
    typedef int mask __attribute__((vector_size(32)));
    const mask lane = {0, 1, 2, 3, 4, 5, 6, 7};
    return __builtin_ia32_maskloadps256((const vec *)(const void *)p, (mask)(lane < n));
#elif LANES == 4
    const vec v = {p[0], n > 1 ? p[1] : 0, n > 2 ? p[2] : 0, 0};
    return v;
#else
    return 0;
#endif
}

KERNEL void v_store_n(float *p, vec v, int n) {
    if (LANES == 1 || n == LANES) {
        v_store(p, v);
        return;
    }
#if LANES == 16
    __builtin_ia32_storeups512_mask(p, v, (unsigned short)((1 << n) - 1));
#elif LANES > 1
    /* In pieces, since AVX2's masked store is slow on AMD's processors. */
    if (LANES == 8 && (n & 4)) memcpy(p, &v, 4 * sizeof(float));
    if (n & 2) memcpy(p + (n & 4), (const char *)&v + 4 * (n & 4), 2 * sizeof(float));
    if (n & 1) p[n - 1] = v[n - 1];
#endif
}

/* Starts to fetch the float at `p[ahead]`, which need not exist, into the second cache. */
KERNEL void prefetch(const float *p, int ahead) {
#if LANES > 1
    __builtin_prefetch((const void *)((uintptr_t)p + sizeof(float) * (size_t)ahead), 0, 2);
#else
    (void)p, (void)ahead;
#endif
}
