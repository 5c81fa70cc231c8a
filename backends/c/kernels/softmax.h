/* The softmax of one row, or its logarithm. */
KERNEL void softmax(int size, int is_log, float *y, const float *x) {
    const float largest = reduce_row(MAXIMUM, x, size);
    for (int i = 0; i < size; i += LANES) {
        const int lanes = lanes_at(i, size);
        v_store_n(y + i, v_exp_of_negative(v_first(v_load_n(x + i, lanes) - largest, lanes, 0)), lanes);
    }
    const float total = reduce_row(SUM, y, size), last = is_log ? logf(total) : 1 / total;
    for (int i = 0; i < size; i += LANES) {
        const int lanes = lanes_at(i, size);
        v_store_n(y + i, is_log ? v_load_n(x + i, lanes) - largest - last : v_load_n(y + i, lanes) * last, lanes);
    }
}
