/* Reductions. They work in groups, and groups of groups, so that a long sum does not drift. */

/* Combines `count` vectors of `lanes` floats, which lie `apart` floats apart. */
KERNEL vec reduce_vectors(int how, const float *x, int count, int apart, int lanes) {
    vec total = v_splat(neutral(how));
    for (int outer = 0; outer < count; outer += 4096) {
        vec large = v_splat(neutral(how));
        for (int inner = outer; inner < LESSER(outer + 4096, count); inner += 64) {
            vec small = v_splat(neutral(how));
            for (int i = inner; i < LESSER(inner + 64, count); i++) small = v_combine(how, small, v_load_n(x + i * apart, lanes));
            large = v_combine(how, large, small);
        }
        total = v_combine(how, total, large);
    }
    return total;
}

KERNEL float reduce_row(int how, const float *x, int size) {
    const int rest = size % LANES;
    vec total = reduce_vectors(how, x, size / LANES, LANES, LANES);
    if (rest) total = v_combine(how, total, v_first(v_load_n(x + size - rest, rest), rest, neutral(how)));
    return v_total(how, total);
}

/* Combines the `size` rows of a matrix that is `width` wide, and divides the result. */
KERNEL void reduce_columns(int how, int size, int width, float divisor, float *y, const float *x) {
    if (width == 1) *y = reduce_row(how, x, size) / divisor;
    else for (int c = 0; c < width; c += LANES)
        v_store_n(y + c, reduce_vectors(how, x + c, size, width, lanes_at(c, width)) / divisor, lanes_at(c, width));
}
