/* Combining the lanes of a vector. */

#define SUM 0
#define PRODUCT 1
#define MAXIMUM 2
#define MINIMUM 3

KERNEL float neutral(int how) {
    return how == SUM ? 0.0f : how == PRODUCT ? 1.0f : how == MAXIMUM ? -INFINITY : INFINITY;
}

KERNEL vec v_combine(int how, vec a, vec b) {
    return how == SUM ? a + b : how == PRODUCT ? a * b : how == MAXIMUM ? v_max(a, b) : v_min(a, b);
}

/* The first `n` lanes of `v`, and `other` in the rest. */
KERNEL vec v_first(vec v, int n, float other) {
    static const float lane[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return n == LANES ? v : v_if_less(v_load(lane), v_splat((float)n), v, v_splat(other));
}

/* Each lane changes places with the one at this distance. */
#undef SWAPPED
#if LANES == 16
#define SWAPPED(d) 0 ^ d, 1 ^ d, 2 ^ d, 3 ^ d, 4 ^ d, 5 ^ d, 6 ^ d, 7 ^ d, \
                   8 ^ d, 9 ^ d, 0xA ^ d, 11 ^ d, 12 ^ d, 13 ^ d, 14 ^ d, 15 ^ d
#elif LANES == 8
#define SWAPPED(d) 0 ^ d, 1 ^ d, 2 ^ d, 3 ^ d, 4 ^ d, 5 ^ d, 6 ^ d, 7 ^ d
#else
#define SWAPPED(d) 0 ^ d, 1 ^ d, 2 ^ d, 3 ^ d
#endif
#ifdef __clang__
#define FOLD(d) v = v_combine(how, v, __builtin_shufflevector(v, v, SWAPPED(d)))
#else
#define FOLD(d) { const vec_ints order = {SWAPPED(d)}; v = v_combine(how, v, __builtin_shuffle(v, order)); }
#endif

/* All the lanes of `v`, combined. */
KERNEL float v_total(int how, vec v) {
#if LANES == 1
    (void)how;
    return v;
#else
    FOLD(1);
    FOLD(2);
#if LANES >= 8
    FOLD(4);
#endif
#if LANES == 16
    FOLD(8);
#endif
    return v[0];
#endif
}
