/* What a kernel does to a sum before it stores it: add a residual, and clamp. */
typedef struct {
    int adds, has_low, has_high;
    float low, high;
} Epilogue;

KERNEL void finish(const Epilogue e, vec sum, vec low, vec high, float *y, const float *residual, int lanes) {
    if (e.adds) sum = sum + v_load_n(residual, lanes);
    if (e.has_low) sum = v_at_least(low, sum);
    if (e.has_high) sum = v_at_most(high, sum);
    v_store_n(y, sum, lanes);
}

/* A bound that the compiler cannot load early, and so keep in a register that a sum needs. */
KERNEL vec late_bound(int is_used, float bound) {
    if (!is_used) return v_splat(0);
    volatile float held = bound;
    return v_splat(held);
}
