/* The exponential, and the functions that are built on it. Their relative error is below 4e-7. */

/* Splits exp(x) into 2^n (1 + m), and returns m. Adding 1.5 * 2^23 leaves the nearest integer in a
 * float's low bits, which is defined for NaN, and which -ffast-math cannot simplify away. */
KERNEL vec v_exp_parts(vec x, vec_bits *n) {
    *n = v_bits(v_fma(x, v_splat(1.44269504f), v_splat(12582912.0f))) - 0x4B400000u;
    const vec whole = v_from_integers(*n);
    const vec r = v_fma(whole, v_splat(2.12194440e-4f), v_fma(whole, v_splat(-0.693359375f), x)), square = r * r;
    const vec low = v_fma(r, v_splat(0.166665435f), v_splat(0.499999982f));
    const vec high = v_fma(square, v_splat(0.00138825284f), v_fma(r, v_splat(0.0083665429f), v_splat(0.0416672005f)));
    return v_fma(square, v_fma(square, high, low), r);
}

KERNEL vec v_two_to(vec_bits n) { return v_from_bits((n + 127u) << 23); }

/* exp(x) for x <= 0. It gives 0 in place of a subnormal result, which would be slow to compute. */
KERNEL vec v_exp_of_negative(vec x) {
    vec_bits n;
    const vec least = v_splat(-87.3365f), m = v_exp_parts(v_at_least(least, x), &n);
    const vec scale = v_if_less(x, least, v_splat(0), v_two_to(n));
    return v_fma(m, scale, scale);
}

/* 2^n is applied in two halves, since it may overflow where the result does not. */
KERNEL vec v_exp(vec x) {
    vec_bits n;
    const vec m = v_exp_parts(v_clip(x, -104.0f, 89.0f), &n);
    const vec_bits half = ((n + 256u) >> 1) - 128u;
    const vec scale = v_if_less(x, v_splat(-104.0f), v_splat(0), v_two_to(half));
    return v_fma(m, scale, scale) * v_two_to(n - half);
}

KERNEL vec v_sigmoid(vec x) {
    const vec e = v_exp_of_negative(v_from_bits(v_bits(x) | 0x80000000u));
    return v_if_less(x, v_splat(0), e, v_splat(1)) / (e + 1.0f);
}

KERNEL vec v_swish(vec x) { return x * v_sigmoid(x); }

KERNEL vec v_elu(vec x, float alpha) {
    vec_bits n;
    const vec m = v_exp_parts(v_clip(x, -20.0f, 0.0f), &n), scale = v_two_to(n);
    return v_if_less(v_splat(0), x, x, v_fma(m, scale, scale - 1.0f) * alpha);
}

KERNEL vec v_selu(vec x) { return v_elu(x, 1.67326324f) * 1.05070099f; }

/* max(x, 0) + log(1 + e), where log(1 + e) = 2 atanh(e / (2 + e)). */
KERNEL vec v_softplus(vec x) {
    const vec e = v_exp_of_negative(-v_abs(x)), t = e / (e + 2.0f), square = t * t;
    vec p = v_fma(square, v_splat(0.280247777f), v_splat(0.279990818f));
    p = v_fma(square, v_fma(square, p, v_splat(0.400217023f)), v_splat(0.666664131f));
    return v_fma(t, v_fma(square, p, v_splat(2)), v_at_least(v_splat(0), x));
}

KERNEL vec v_mish(vec x) {
    const vec e = v_exp(v_at_most(v_splat(20), x)), n = e * (e + 2.0f);
    return x * (n / (n + 2.0f));
}

KERNEL vec v_gelu_tanh(vec x) { return x * v_sigmoid(x * v_fma(x * x, v_splat(0.0713548163f), v_splat(1.59576912f))); }
