/* atanh(erf(x)), as a minimax fit. It keeps rising past 4, where erf is 1. */
KERNEL vec v_atanh_erf(vec x) {
    const vec square = v_at_most(v_splat(16), x * x);
    vec p = v_fma(square, v_splat(1.58960244e-7f), v_splat(-5.98569108e-6f));
    p = v_fma(square, v_fma(square, p, v_splat(8.97125904e-5f)), v_splat(-6.25719583e-4f));
    p = v_fma(square, v_fma(square, p, v_splat(-1.84383679e-4f)), v_splat(0.102765481f));
    return x * v_fma(square, p, v_splat(1.12837971f));
}

KERNEL vec v_erf(vec x) { return v_tanh(v_atanh_erf(x)); }
KERNEL vec v_gelu(vec x) { return x * v_sigmoid(v_atanh_erf(x * 0.707106781f) * 2.0f); }
