/* One row times packed weights. Each weight is used once, so the caches set the pace. */
typedef struct {
    int inputs, channels, biased, repeats;
} RowProduct;

/* A block of channels. Under 5 vectors share their inputs among several sums, so that the processor
 * always has about 8 to work on. */
KERNEL void row_block(const RowProduct p, const Epilogue e, const int channels, float *y, const float *x,
                      const float *w, const float *residual) {
    const int vectors = PARTS(channels, LANES), rows = p.biased + p.inputs, width = panel_width(p.channels);
    const int parts = LESSER(vectors > 4 ? 1 : vectors > 2 ? 2 : vectors > 1 ? 4 : 8, PARTS(p.inputs, 4));
    const int rest = p.inputs % parts, whole = p.inputs - rest;
    vec sum[8][16];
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

/* A wide block reads many panels side by side, which is the quickest way through the second cache.
 * But if the product `repeats`, with weights that are past the first cache, narrow blocks go to and
 * fro as the `turn` counts up, and so start with the weights that are still in it. */
KERNEL void row_product(const RowProduct p, const Epilogue e, int turn, float *y, const float *x, const float *w,
                        const float *residual) {
    const int block = LANES < 16 ? 8 * LANES : p.repeats && p.inputs * p.channels > 7000 ? 64 : 256;
    const int rest = p.channels % block, blocks = PARTS(p.channels, block);
    for (int i = 0; i < blocks; i++) {
        const int c = (turn & 1 ? blocks - 1 - i : i) * block;
        const float *panel = w + panel_offset(c, p.biased + p.inputs);
        if (rest == 0 || (blocks > 1 && c + block <= p.channels)) row_block(p, e, block, y + c, x, panel, residual + c);
        else row_block(p, e, rest, y + c, x, panel, residual + c);
    }
}
