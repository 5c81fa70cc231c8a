/* x P(x^2) / Q(x^2): a minimax fit, with a relative error below 4e-7. Past 9 it has passed 1. */
KERNEL vec v_tanh(vec x) {
    x = v_clip(x, -10.0f, 10.0f);
    const vec square = x * x;
    vec p = v_fma(square, v_splat(1.34198249e-8f), v_splat(2.06612647e-5f));
    vec q = v_fma(square, v_splat(7.80473059e-7f), v_splat(3.29103858e-4f));
    p = v_fma(square, v_fma(square, p, v_splat(3.4989962e-3f)), v_splat(0.133839804f));
    q = v_fma(square, v_fma(square, q, v_splat(0.0258902068f)), v_splat(0.467173019f));
    return v_clip(v_fma(x * square, p, x) / v_fma(square, q, v_splat(1)), -1.0f, 1.0f);
}
