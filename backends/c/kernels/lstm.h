KERNEL void lstm_step(const Cell s, int steps, float *h, float *c, const float *x, const float *w, float *scratch) {
    const int n = s.units;
    const float *sums = add_recurrence(n, 4 * n, steps, scratch, x, h, w);
    /* In two passes, since the processor overlaps short chains better than long ones. */
    for (int u = 0; u < n; u += LANES) {
        const int lanes = lanes_at(u, n);
        const vec input = activate(s.gate, v_load_n(sums + u, lanes));
        const vec forget = activate(s.gate, v_load_n(sums + n + u, lanes));
        const vec candidate = activate(s.activation, v_load_n(sums + 2 * n + u, lanes));
        v_store_n(c + u, v_fma(input, candidate, forget * v_load_n(c + u, lanes)), lanes);
    }
    for (int u = 0; u < n; u += LANES) {
        const int lanes = lanes_at(u, n);
        const vec output = activate(s.gate, v_load_n(sums + 3 * n + u, lanes));
        v_store_n(h + u, output * activate(s.activation, v_load_n(c + u, lanes)), lanes);
    }
}
