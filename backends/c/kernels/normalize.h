/* Gives one row a mean square of 1, after taking away its mean if `centers`. */
KERNEL void normalize(int size, int centers, float epsilon, float *y, const float *x) {
    float mean = 0, rest = 0;
    if (centers) { /* twice, since a float cannot hold the mean of large, close numbers closely enough */
        mean = reduce_row(SUM, x, size) / (float)size;
        for (int i = 0; i < size; i += LANES) v_store_n(y + i, v_load_n(x + i, lanes_at(i, size)) - mean, lanes_at(i, size));
        rest = reduce_row(SUM, y, size) / (float)size;
    }
    for (int i = 0; i < size; i += LANES) {
        const vec deviation = v_load_n(x + i, lanes_at(i, size)) - mean - rest;
        v_store_n(y + i, deviation * deviation, lanes_at(i, size));
    }
    const float scale = 1 / sqrtf(reduce_row(SUM, y, size) / (float)size + epsilon);
    for (int i = 0; i < size; i += LANES)
        v_store_n(y + i, (v_load_n(x + i, lanes_at(i, size)) - mean - rest) * scale, lanes_at(i, size));
}
