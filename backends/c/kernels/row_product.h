/* One row times packed weights. Each weight is used once, so the caches set the pace. */
typedef struct {
    int inputs, channels, biased;
} RowProduct;

/* Up to 8 vectors of channels. Fewer share their inputs among several sums, so that the processor
 * always has about 8 to work on. */
KERNEL void row_block(const RowProduct p, const Epilogue e, const int channels, float *y, const float *x,
                      const float *w, const float *residual) {
    const int vectors = PARTS(channels, LANES), rows = p.biased + p.inputs, width = panel_width(p.channels);
    const int parts = LESSER(vectors > 4 ? 1 : vectors > 2 ? 2 : vectors > 1 ? 4 : 8, PARTS(p.inputs, 4));
    const int rest = p.inputs % parts, whole = p.inputs - rest;
    vec sum[8][8];
    UNROLL for (int s = 0; s < parts; s++)
        UNROLL for (int v = 0; v < vectors; v++)
            sum[s][v] = p.biased && s == 0 ? v_load(w + panel_offset(v * LANES, rows)) : v_splat(0);
    w += p.biased * width;
    for (const float *end = x + whole; x != end; x += parts, w += parts * width)
        UNROLL for (int s = 0; s < parts; s++)
            UNROLL for (int v = 0; v < vectors; v++)
                sum[s][v] = v_fma(v_splat(x[s]), v_load(w + s * width + panel_offset(v * LANES, rows)), sum[s][v]);
    UNROLL for (int s = 0; s < rest; s++)
        UNROLL for (int v = 0; v < vectors; v++)
            sum[s][v] = v_fma(v_splat(x[s]), v_load(w + s * width + panel_offset(v * LANES, rows)), sum[s][v]);
    UNROLL for (int v = 0; v < vectors; v++) {
        UNROLL for (int s = 1; s < parts; s++) { /* in pairs, the last first */
            const int from = parts - s;
            sum[(from - 1) / 2][v] = sum[(from - 1) / 2][v] + sum[from][v];
        }
        finish(e, sum[0][v], v_splat(e.low), v_splat(e.high), y + v * LANES, residual + v * LANES,
               lanes_at(v * LANES, channels));
    }
}

/* The blocks of channels go last to first if `backwards`. A caller that alternates finds the
 * weights that it used last still in the cache. */
KERNEL void row_product(const RowProduct p, const Epilogue e, int backwards, float *y, const float *x,
                        const float *w, const float *residual) {
    const int block = LANES == 16 ? 64 : 8 * LANES, rest = p.channels % block, blocks = PARTS(p.channels, block);
    for (int i = 0; i < blocks; i++) {
        const int c = (backwards ? blocks - 1 - i : i) * block;
        const float *panel = w + panel_offset(c, p.biased + p.inputs);
        if (rest == 0 || (blocks > 1 && c + block <= p.channels)) row_block(p, e, block, y + c, x, panel, residual + c);
        else row_block(p, e, rest, y + c, x, panel, residual + c);
    }
}
