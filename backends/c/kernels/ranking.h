/* The index of the first largest of `size` floats that lie `apart` floats apart, or with a `sign`
 * of -1, the first smallest. A NaN wins, as in NumPy. */
KERNEL int32_t arg_extreme(const float *x, int size, int apart, float sign) {
    int best = 0;
    for (int i = 1; i < size && x[best * apart] == x[best * apart]; i++)
        if (!(sign * x[i * apart] <= sign * x[best * apart])) best = i;
    return best;
}

/* Whether element `i` of a row comes after element `j`: the largest first, equals in order, NaN last. */
KERNEL int ranks_lower(const float *x, int32_t i, int32_t j) {
    const int i_is_nan = x[i] != x[i], j_is_nan = x[j] != x[j];
    if (i_is_nan != j_is_nan) return i_is_nan;
    return x[i] < x[j] || (!(x[j] < x[i]) && i > j);
}

/* Puts `index` in the place of the root of a heap, which has the lowest rank. */
KERNEL void replace_root(const float *x, int32_t *heap, int size, int32_t index) {
    int at = 0;
    for (int child = 1; child < size; child = 2 * at + 1) {
        if (child + 1 < size && ranks_lower(x, heap[child + 1], heap[child])) child++;
        if (!ranks_lower(x, heap[child], index)) break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = index;
}

/* The `k` largest of a row, in order, by a heap of the best so far. */
KERNEL void top_k(int size, int k, float *values, int32_t *indices, const float *x) {
    for (int i = 0; i < k; i++) {
        int at = i;
        for (; at > 0 && ranks_lower(x, i, indices[(at - 1) / 2]); at = (at - 1) / 2) indices[at] = indices[(at - 1) / 2];
        indices[at] = i;
    }
    for (int i = k; i < size; i++)
        if (ranks_lower(x, indices[0], i)) replace_root(x, indices, k, i);
    for (int left = k - 1; left >= 0; left--) {
        const int32_t lowest = indices[0];
        replace_root(x, indices, left, indices[left]);
        indices[left] = lowest;
        values[left] = x[lowest];
    }
}
