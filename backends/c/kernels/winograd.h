/* A 3x3 convolution by Winograd's F(2x2, 3x3), which needs 16 products for 2x2 outputs, and not 36.
 * Each 4x4 patch of the input is transformed, each of its 16 cells is multiplied by a matrix of its
 * own, and the results are transformed back. The weights are the biases, padded to a multiple of
 * 16, and then the 16 packed matrices. */

/* Transforms the patch whose corner is at (top, left). Its 16 cells go `apart` floats apart. */
KERNEL void winograd_input(const Window s, int top, int left, int apart, float *y, const float *x) {
    static const float zeros[16] = {0};
    const int is_inside = top >= 0 && left >= 0 && top + 4 <= s.height && left + 4 <= s.width;
    const int corner = (top * s.width + left) * s.channels;
    for (int c = 0; c < s.channels; c += LANES) {
        const int lanes = lanes_at(c, s.channels);
        vec d[4][4];
        if (is_inside) {
            UNROLL for (int i = 0; i < 4; i++)
                UNROLL for (int j = 0; j < 4; j++) d[i][j] = v_load_n(x + corner + c + (i * s.width + j) * s.channels, lanes);
        } else {
            UNROLL for (int i = 0; i < 4; i++)
                UNROLL for (int j = 0; j < 4; j++) {
                    const int is_real = (unsigned)(top + i) < (unsigned)s.height && (unsigned)(left + j) < (unsigned)s.width;
                    d[i][j] = v_load_n(is_real ? x + (corner + c + (i * s.width + j) * s.channels) : zeros, lanes);
                }
        }
        UNROLL for (int i = 0; i < 4; i++) {
            vec t[4];
            UNROLL for (int j = 0; j < 4; j++)
                t[j] = i == 0 ? d[0][j] - d[2][j] : i == 1 ? d[1][j] + d[2][j] : i == 2 ? d[2][j] - d[1][j] : d[1][j] - d[3][j];
            v_store(y + c + (4 * i + 0) * apart, t[0] - t[2]);
            v_store(y + c + (4 * i + 1) * apart, t[1] + t[2]);
            v_store(y + c + (4 * i + 2) * apart, t[2] - t[1]);
            v_store(y + c + (4 * i + 3) * apart, t[1] - t[3]);
        }
    }
}

/* Transforms 16 cells back into the 2x2 outputs at (top, left). */
KERNEL void winograd_output(const Window s, const Epilogue e, int channels, int top, int left, int apart, float *y,
                            const float *x, const float *bias, const float *residual) {
    for (int c = 0; c < channels; c += LANES) {
        const int lanes = lanes_at(c, channels);
        vec t[2][4];
        UNROLL for (int j = 0; j < 4; j++) {
            const vec m1 = v_load_n(x + c + (4 + j) * apart, lanes), m2 = v_load_n(x + c + (8 + j) * apart, lanes);
            t[0][j] = v_load_n(x + c + j * apart, lanes) + m1 + m2;
            t[1][j] = m1 - m2 - v_load_n(x + c + (12 + j) * apart, lanes);
        }
        UNROLL for (int i = 0; i < 2; i++) {
            const int at = ((top + i) * s.out_width + left) * channels + c;
            const vec middle = t[i][1] + v_load(bias + c);
            finish(e, t[i][0] + middle + t[i][2], v_splat(e.low), v_splat(e.high), y + at, residual + at, lanes);
            finish(e, middle - t[i][2] - t[i][3], v_splat(e.low), v_splat(e.high), y + at + channels,
                   residual + at + channels, lanes);
        }
    }
}

/* `p` multiplies one of the 16 cells, for a band of `p.cells` patches. `scratch` holds 16 such rows
 * before the product, `p.x_row` apart, and 16 after it. At an odd edge, the last patch steps back. */
KERNEL void winograd(const Window s, const Product p, const Epilogue e, float *y, const float *x, const float *w,
                     const float *residual, float *scratch) {
    const Epilogue plain = {0, 0, 0, 0, 0};
    const int across = PARTS(s.out_width, 2), patches = PARTS(s.out_height, 2) * across;
    const int padded = PARTS(p.channels, 16) * 16;
    float *products = scratch + 16 * p.x_row;
    for (int next = 0; next < patches; next += p.cells) {
        const int first = LESSER(next, patches - p.cells);
        for (int i = 0; i < p.cells; i++) {
            const int top = LESSER((first + i) / across * 2, s.out_height - 2);
            const int left = LESSER((first + i) % across * 2, s.out_width - 2);
            winograd_input(s, top - s.top, left - s.left, p.x_row, scratch + i * p.x_cell, x);
        }
        for (int k = 0; k < 16; k++)
            product(p, plain, 1, products + k * p.y_row, scratch + k * p.x_row, w + padded * (1 + k * p.run), products);
        for (int i = 0; i < p.cells; i++) {
            const int top = LESSER((first + i) / across * 2, s.out_height - 2);
            const int left = LESSER((first + i) % across * 2, s.out_width - 2);
            winograd_output(s, e, p.channels, top, left, p.y_row, y, products + i * p.y_cell, w, residual);
        }
    }
}
