/* A Product for up to 8 channels, which would leave most lanes of a tile idle. Here the lanes hold
 * inputs. The weights are 16 floats for the biases, and then for each tap and each channel a run,
 * padded to a multiple of 16. */
KERNEL void dot_cell(const Product p, const Epilogue e, float *y, const float *x, const float *w,
                     const float *residual) {
    const int pitch = PARTS(p.run, 16) * 16, channels = p.channels;
    const int parts = channels <= 2 && p.run >= 8 * LANES ? 4 : 1, whole = p.run / (parts * LANES) * (parts * LANES);
    const float *weights = w + 16;
    vec sum[4][8];
    UNROLL for (int s = 0; s < parts; s++) {
        UNROLL for (int c = 0; c < channels; c++) sum[s][c] = v_splat(0);
    }
    for (int down = 0; down < p.taps_down; down++)
        for (int across = 0; across < p.taps_across; across++, weights += channels * pitch) {
            const float *in = x + down * p.x_down + across * p.x_across;
            for (int i = 0; i < whole; i += parts * LANES) {
                UNROLL for (int s = 0; s < parts; s++) {
                    const vec input = v_load(in + i + s * LANES);
                    UNROLL for (int c = 0; c < channels; c++)
                        sum[s][c] = v_fma(input, v_load(weights + c * pitch + i + s * LANES), sum[s][c]);
                }
            }
            for (int i = whole; i < p.run; i += LANES) {
                const vec input = v_load_n(in + i, lanes_at(i, p.run));
                UNROLL for (int c = 0; c < channels; c++) sum[0][c] = v_fma(input, v_load(weights + c * pitch + i), sum[0][c]);
            }
        }
    UNROLL for (int c = 0; c < channels; c++) {
        const vec all = parts == 1 ? sum[0][c] : (sum[0][c] + sum[1][c]) + (sum[2][c] + sum[3][c]);
        float total = v_total(SUM, all) + w[c];
        if (e.adds) total += residual[c];
        if (e.has_low && total < e.low) total = e.low;
        y[c] = e.has_high && total > e.high ? e.high : total;
    }
}

KERNEL void dot_product(const Product p, const Epilogue e, int rows, float *y, const float *x, const float *w,
                        const float *residual) {
    for (int row = 0; row < rows; row++)
        for (int cell = 0; cell < p.cells; cell++) {
            const int to = row * p.y_row + cell * p.y_cell;
            dot_cell(p, e, y + to, x + row * p.x_row + cell * p.x_cell, w, residual + to);
        }
}
