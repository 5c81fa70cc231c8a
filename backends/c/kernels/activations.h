/* The activations that need no approximation. */

KERNEL vec v_relu(vec x) { return v_at_least(v_splat(0), x); }
KERNEL vec v_prelu(vec x, vec slope) { return v_if_less(v_splat(0), x, x, x * slope); }
KERNEL vec v_thresholded_relu(vec x, float threshold) { return v_if_less(v_splat(threshold), x, x, v_splat(0)); }
KERNEL vec v_softsign(vec x) { return x / (v_abs(x) + 1.0f); }

KERNEL vec v_hard_sigmoid(vec x, float slope, float offset) {
    return v_clip(v_fma(x, v_splat(slope), v_splat(offset)), 0.0f, 1.0f);
}

KERNEL vec v_hard_swish(vec x) { return x * v_clip((x + 3.0f) * (1.0f / 6), 0.0f, 1.0f); }
