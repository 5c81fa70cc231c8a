/* Many cells times packed weights: the core of Conv, of Dense on several rows, and of MatMul.
 *
 * The output is rows of `cells` cells. A cell reads `taps_down * taps_across` runs of `run` floats.
 * Each x_ and y_ field is the distance, in floats, from one row, cell or tap to the next. */
typedef struct {
    int cells, channels, biased;
    int taps_down, taps_across, run;
    int x_row, x_cell, x_down, x_across;
    int y_row, y_cell;
} Product;

/* Whether the weights are so many, and so briefly used, that fetching them would hold up the sums.
 * With narrower vectors the loop has no time to spare for it. */
KERNEL int streams_weights(const Product p) {
    return LANES == 16 && p.cells <= 256 && p.taps_down * p.taps_across * p.run * p.channels >= 16384;
}

/* A tile of cells by channels, whose sums stay in registers from the bias to the epilogue. */
KERNEL void product_tile(const Product p, const Epilogue e, const int cells, const int channels, int ahead,
                         float *y, const float *x, const float *w, const float *residual) {
    const int vectors = PARTS(channels, LANES), rows = p.biased + p.taps_down * p.taps_across * p.run;
    const int width = panel_width(p.channels);
    vec sum[12][4];
    UNROLL for (int v = 0; v < vectors; v++) {
        const vec bias = p.biased ? v_load(w + panel_offset(v * LANES, rows)) : v_splat(0);
        UNROLL for (int i = 0; i < cells; i++) sum[i][v] = bias;
    }
    w += p.biased * width;
    for (int down = 0; down < p.taps_down; down++)
        for (int across = 0; across < p.taps_across; across++) {
            const float *in = x + down * p.x_down + across * p.x_across;
            const float *end = in + p.run;
            DO_NOT_UNROLL for (; in != end; in++, w += width) {
                vec weight[4];
                if (streams_weights(p)) prefetch(w, ahead);
                UNROLL for (int v = 0; v < vectors; v++) weight[v] = v_load(w + panel_offset(v * LANES, rows));
                UNROLL for (int i = 0; i < cells; i++) {
                    const vec input = v_splat(in[i * p.x_cell]);
                    UNROLL for (int v = 0; v < vectors; v++) sum[i][v] = v_fma(input, weight[v], sum[i][v]);
                }
            }
        }
    const vec low = late_bound(e.has_low, e.low), high = late_bound(e.has_high, e.high);
    UNROLL for (int i = 0; i < cells; i++)
        UNROLL for (int v = 0; v < vectors; v++) {
            const int at = i * p.y_cell + v * LANES;
            finish(e, sum[i][v], low, high, y + at, residual + at, lanes_at(v * LANES, channels));
        }
}

/* How many vectors wide a tile is. Unless it has all the channels, it must fit the panels. */
KERNEL int tile_vectors(int channels) {
    const int all = PARTS(channels, LANES);
    if (LANES == 16) return all <= 4 ? all : all % 4 == 0 ? 4 : all % 3 != 1 ? 3 : 4;
    if (LANES == 1 || REGISTERS == 32) return LESSER(all, 4);
    return all <= 3 ? all : 2;
}

/* The most cells that then fit in registers, beside the weights and an input. */
KERNEL int tile_cells(int vectors) {
    if (REGISTERS == 32) return LESSER(24 / vectors, 12);
    return (LANES == 8 ? 12 : LANES == 4 && !IS_FALLBACK ? 10 : 8) / vectors;
}

/* The tiles from `first` to `last`, counted along the rows, for one block of channels. Where a row
 * is no whole number of tiles, the last one steps back if that wastes little; or else some are a
 * cell shorter. */
KERNEL void product_block(const Product p, const Epilogue e, const int per_row, const int channels, int first,
                          int last, float *y, const float *x, const float *w, const float *residual) {
    const int cells = PARTS(p.cells, per_row), surplus = per_row * cells - p.cells;
    const int is_even = surplus * 24 <= p.cells || IS_FALLBACK, longer = per_row - surplus;
    int row = first / per_row, tile = first % per_row;
    const int panels = PARTS(channels, 16), panel = panel_offset(16, p.biased + p.taps_down * p.taps_across * p.run);
    for (int done = 0; done < last - first; done++) {
        const int ahead = done < panels ? (panels + done) * panel : 0; /* each tile fetches a panel of the next block */
        const int cell = is_even ? LESSER(tile * cells, p.cells - cells) : tile * cells - GREATER(tile - longer, 0);
        const int to = row * p.y_row + cell * p.y_cell;
        const float *from = x + row * p.x_row + cell * p.x_cell;
        if (is_even || tile < longer) product_tile(p, e, cells, channels, ahead, y + to, from, w, residual + to);
        else product_tile(p, e, cells - 1, channels, ahead, y + to, from, w, residual + to);
        if (++tile == per_row) tile = 0, row++;
    }
}

/* Works through bands of tiles that stay in the cache while each block of channels passes over. */
KERNEL void product(const Product p, const Epilogue e, int rows, float *y, const float *x, const float *w,
                    const float *residual) {
    const int vectors = tile_vectors(p.channels), block = LESSER(vectors * LANES, p.channels);
    const int depth = p.taps_down * p.taps_across * p.run, whole = p.channels / block * block;
    const int per_row = PARTS(p.cells, tile_cells(vectors)), tiles = rows * per_row;
    const int band_cells = depth * p.channels > 65536 ? 256 : 16384 / (p.run + p.channels);
    const int band = GREATER(band_cells / PARTS(p.cells, per_row), 4);
    for (int first = 0; first < tiles; first += band) {
        const int last = LESSER(first + band, tiles);
        for (int c = 0; c < whole; c += block)
            product_block(p, e, per_row, block, first, last, y + c, x, w + panel_offset(c, p.biased + depth),
                          residual + c);
        if (whole < p.channels)
            product_block(p, e, per_row, p.channels - whole, first, last, y + whole, x,
                          w + panel_offset(whole, p.biased + depth), residual + whole);
    }
}
