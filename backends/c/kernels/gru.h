KERNEL void gru_update(const Cell s, vec update_sum, vec candidate_sum, float *h, int lanes) {
    const vec update = activate(s.gate, update_sum);
    v_store_n(h, v_fma(1.0f - update, activate(s.activation, candidate_sum), update * v_load_n(h, lanes)), lanes);
}

/* The reset gate acts after the product, which has a bias of its own. */
KERNEL void gru_reset_after_step(const Cell s, int steps, float *h, const float *x, const float *w, float *past) {
    const int n = s.units;
    const RowProduct p = {n, 3 * n, 1, 1};
    const Epilogue plain = {0, 0, 0, 0, 0};
    row_product(p, plain, steps, past, h, w, past);
    for (int u = 0; u < n; u += LANES) {
        const int lanes = lanes_at(u, n);
        const vec reset = activate(s.gate, v_load_n(x + n + u, lanes) + v_load_n(past + n + u, lanes));
        gru_update(s, v_load_n(x + u, lanes) + v_load_n(past + u, lanes),
                   v_fma(reset, v_load_n(past + 2 * n + u, lanes), v_load_n(x + 2 * n + u, lanes)), h + u, lanes);
    }
}

/* The reset gate acts on the state, so the candidate needs a second product. */
KERNEL void gru_step(const Cell s, int steps, float *h, const float *x, const float *w_gates,
                     const float *w_candidate, float *scratch) {
    const int n = s.units;
    const float *gates = add_recurrence(n, 2 * n, steps, scratch, x, h, w_gates);
    float *kept = scratch + n;
    for (int u = 0; u < n; u += LANES) {
        const int lanes = lanes_at(u, n);
        v_store_n(kept + u, activate(s.gate, v_load_n(gates + n + u, lanes)) * v_load_n(h + u, lanes), lanes);
    }
    const float *candidate = add_recurrence(n, n, steps, scratch + 2 * n, x + 2 * n, kept, w_candidate);
    for (int u = 0; u < n; u += LANES) {
        const int lanes = lanes_at(u, n);
        gru_update(s, v_load_n(gates + u, lanes), v_load_n(candidate + u, lanes), h + u, lanes);
    }
}
