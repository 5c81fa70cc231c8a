/* A recurrent cell. Its step takes `x`, the input times the kernel with the bias added, in which the
 * gates lie side by side. It updates the states in place. `gate` and `activation` are for `activate`. */
typedef struct {
    int units, gate, activation;
} Cell;

/* x + h times the recurrent kernel, in `sums`. After 0 steps from zeros, that is `x` itself. */
KERNEL const float *add_recurrence(int units, int channels, int steps, float *sums, const float *x, const float *h,
                                   const float *w) {
    const RowProduct p = {units, channels, 0, 1};
    const Epilogue adding = {1, 0, 0, 0, 0};
    if (steps == 0) return x;
    row_product(p, adding, steps, sums, h, w, x);
    return sums;
}
