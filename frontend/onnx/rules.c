/* Finds an op's row in the tables, and checks a node against it. */
#include "frontend/onnx/ops/op.h"
#include "runtime/host/locale.h"
#include <stdio.h>
#include <stdlib.h>

const onnx_rule *onnx_find_rule(const char *op) {
    static const onnx_rule *const families[] = {
        onnx_arithmetic_rules, onnx_activation_rules, onnx_source_rules,          onnx_shape_rules,
        onnx_indexed_rules,    onnx_reduction_rules,  onnx_product_rules,         onnx_window_rules,
        onnx_norm_rules,       onnx_attention_rules,  onnx_recurrent_rules,       onnx_resize_rules,
        onnx_quantized_rules,  onnx_sampling_rules,   onnx_control_rules,         onnx_requantizing_rules,
        onnx_block_rules,      onnx_fused_rules,      onnx_fused_attention_rules, onnx_random_rules,
        onnx_region_rules,     onnx_signal_rules,     onnx_selection_rules};
    for (int i = 0; i < COUNT_OF(families); i++)
        for (const onnx_rule *rule = families[i]; rule->name; rule++)
            if (same(rule->name, op)) return rule;
    return NULL;
}

static const char *why_no_rule(const char *op) {
    static const char *const reasons[][2] = {
        {"Sequence", "sequences"}, {"Optional", "optional values"}, {"String", "strings"}, {"Regex", "strings"}};
    for (int i = 0; i < COUNT_OF(reasons); i++)
        if (strstr(op, reasons[i][0]) && !strchr(op, '.')) return reasons[i][1];
    return "unknown op";
}

int onnx_input_role(const onnx_rule *rule, int index) {
    int length = (int)strcspn(rule->inputs, "*"), repeated = (int)strlen(rule->inputs) - length;
    if (repeated && index >= length) index = length - repeated + (index - length) % repeated;
    return index < length ? to_lower(rule->inputs[index]) : 0;
}

static bool starts_with_word(const char *at, const char *word, const char *enders) {
    return strcspn(at, enders) == strlen(word) && strncmp(at, word, strlen(word)) == 0;
}

/* What follows an attribute's name in the op's rule. */
static const char *find_attribute(onnx_op *o, const char *name) {
    bool in_opset = true;
    for (const char *at = o->rule->attributes; *at; at += strcspn(at, " "), at += *at == ' ') {
        if (*at == '<')
            in_opset = o->opset < strtol(at + 1, NULL, 10);
        else if (*at == '>')
            in_opset = o->opset >= strtol(at + 2, NULL, 10);
        else if (starts_with_word(at, name, " =:?")) {
            if (!in_opset) unsupported(o, "attribute %s in opset %" PRId64, name, o->opset);
            return at + strlen(name);
        }
    }
    unsupported(o, "attribute %s", name);
}

/* `choices` is as in a rule: "=a|b", up to a space. */
static bool is_among(const char *choices, const char *value) {
    for (const char *at = choices; *at == '=' || *at == '|'; at += 1 + strcspn(at + 1, " |"))
        if (starts_with_word(at + 1, value, " |")) return true;
    return false;
}

static void check_attribute(onnx_op *o, const onnx_attribute *a) {
    const char *rest = find_attribute(o, a->name), *lacking = NULL;
    const char *choices = *rest == '?' ? "=0|1" : *rest == '=' ? rest : NULL;
    EACH (value, a->strings)
        if (choices && !is_among(choices, value)) unsupported(o, "%s \"%s\"", a->name, value);
    EACH (value, a->ints) {
        char digits[24];
        snprintf(digits, sizeof digits, "%" PRId64, value);
        if (choices && !is_among(choices, digits)) unsupported(o, "%s %s", a->name, digits);
    }
    if (*rest == ':' && a->ints.count && a->ints.items[0]) onnx_dtype(a->ints.items[0], &lacking);
    if (lacking && rest[1] == ':' && onnx_narrow_bits(a->ints.items[0])) lacking = NULL;
    if (a->tensor) lacking = a->tensor->unsupported;
    if (lacking) unsupported(o, "type %s", lacking);
}

void onnx_check_form(onnx_op *o) {
    if (!o->rule) unsupported(o, "%s", why_no_rule(o->node->op));
    if (o->opset < o->rule->since || o->opset > ONNX_NEWEST_OPSET)
        unsupported(o, "opset %" PRId64 " is outside %d to %d", o->opset, o->rule->since, ONNX_NEWEST_OPSET);
    EACH (a, o->attributes) check_attribute(o, a);
}

void onnx_check_inputs(onnx_op *o) {
    const char *roles = o->rule->inputs;
    if (o->count && !onnx_input_role(o->rule, o->count - 1)) invalid(o, "it cannot take %d inputs", o->count);
    for (int i = 0; i < (int)strlen(roles); i++)
        if (is_upper(roles[i])) required(o, i);
    if (o->rule->types == ON_FLOATS && !dtype_is_float(o->in[0]->dtype))
        unsupported(o, "type %s", kn_dtype_name(o->in[0]->dtype));
}
