/* Functions of one number, where C's own operators would differ from Keras or be undefined. */

KERNEL float sign_of(float x) { return x > 0 ? 1.0f : x < 0 ? -1.0f : x; }

/* NaN, and what is out of range, give the least integer, as in TensorFlow on x86. */
KERNEL int32_t to_int32(float x) { return fabsf(x) < 2147483648.0f ? (int32_t)x : INT32_MIN; }
KERNEL int64_t to_int64(float x) { return fabsf(x) < 9223372036854775808.0f ? (int64_t)x : INT64_MIN; }

/* The nearest index that a table of `size` entries has. */
KERNEL int valid_index(int64_t index, int size) { return index < 0 ? 0 : index >= size ? size - 1 : (int)index; }
