/* An extern op that gives the last of its many operands. */
enum { OPERANDS = 1500 };

int last_operand(const void *const *operands, void *const *results, void *context) {
    (void)context;
    *(float *)results[0] = *(const float *)operands[OPERANDS - 1];
    return 0;
}
