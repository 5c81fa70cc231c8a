KERNEL void simple_step(const Cell s, int steps, float *h, const float *x, const float *w, float *scratch) {
    const float *sums = add_recurrence(s.units, s.units, steps, scratch, x, h, w);
    for (int u = 0; u < s.units; u += LANES) {
        const int lanes = lanes_at(u, s.units);
        v_store_n(h + u, activate(s.activation, v_load_n(sums + u, lanes)), lanes);
    }
}
