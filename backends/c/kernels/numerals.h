/* Integers as decimal text, which is what TensorFlow hashes. */

/* Writes the characters, the last first, and returns how many there are. */
KERNEL uint64_t spell_backwards(int64_t number, uint8_t *text) {
    uint64_t rest = number < 0 ? 0 - (uint64_t)number : (uint64_t)number, length = 0;
    do text[length++] = (uint8_t)('0' + rest % 10);
    while ((rest /= 10) != 0);
    if (number < 0) text[length++] = '-';
    return length;
}

/* The sum of the characters, each times its entry in row `length` of a table. */
KERNEL uint64_t weigh_text(const uint8_t *text, uint64_t length, const int64_t *table, unsigned width) {
    uint64_t total = 0;
    for (uint64_t i = 0; i < length; i++) total += text[i] * (uint64_t)table[length * width + i];
    return total;
}
