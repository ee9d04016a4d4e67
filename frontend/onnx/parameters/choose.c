/* Weighs the evidence on each stored tensor. One is trained only if something proves it a weight. */
#include "frontend/onnx/parameters/evidence.h"
#include "runtime/weights.h"
#include <string.h>

/* In elements. Integer tensors beyond it are shared as parameters, not copied as constants. */
enum { LARGE_TENSOR = 1024 };

static bool is_single(const onnx_tensor *t) { return kn_shape_size(t->tensor.shape) == 1; }

/* Whether a module stored it under a name, as it does not for the numbers in its formulas. */
static bool is_member(const onnx_tensor *t) {
    const char *name = t->tensor.name;
    return t->member || (!t->in_node && !t->split_from && strchr(name, '.') && !strpbrk(name, "/:"));
}

/* A number of a formula, which a Constant node may repeat for each channel. */
static bool is_literal(const onnx_tensor *t) {
    return (is_single(t) && !is_member(t)) || (t->in_node && onnx_is_uniform(&t->tensor));
}

static kn_onnx_kind unproven(const onnx_tensor *t) { return is_literal(t) ? KN_ONNX_LITERAL : KN_ONNX_UNKNOWN; }
static kn_onnx_kind fixed(const onnx_tensor *t) { return is_literal(t) ? KN_ONNX_LITERAL : KN_ONNX_BUFFER; }

/* PyTorch's older exporter writes a buffer like a parameter, but learnt values form no pattern, as a blur or the edges
 * of a graph do. "kernel" is no name of PyTorch's own for a weight. */
static bool may_be_fixed_filter(const onnx_tensor *t, name_meaning name) {
    return t->member && (name != NAME_OF_WEIGHT || strstr(t->tensor.name, "kernel")) && onnx_is_pattern(&t->tensor);
}

static kn_onnx_kind kind_by_name_and_use(const onnx_tensor *t, bool by_pytorch) {
    name_meaning name = onnx_meaning_of_name(t);
    if (name == NAME_OF_LITERAL || (t->in_node && (by_pytorch || name != NAME_OF_WEIGHT))) return unproven(t);
    if (name == NAME_OF_BUFFER && !(is_member(t) && t->uses & USED_THROUGH_CURVE)) return fixed(t); /* not "log_std" */
    if (t->uses & (USED_AS_WEIGHT | USED_AS_TABLE))
        return may_be_fixed_filter(t, name) ? KN_ONNX_UNKNOWN : KN_ONNX_WEIGHT;
    if (onnx_hides_scores(&t->tensor) || onnx_is_triangle(&t->tensor)) return fixed(t);

    bool is_learnt_number =
        (is_single(t) && (name == NAME_OF_FACTOR || t->uses & USED_AS_EXPONENT)) || t->uses & USED_THROUGH_CURVE;
    if (is_member(t) && is_learnt_number && !(t->uses & USED_WITH_INTEGERS)) return KN_ONNX_WEIGHT;
    if (t->uses & USED_AS_OPTION) return is_member(t) && name == NAME_OF_WEIGHT ? KN_ONNX_WEIGHT : KN_ONNX_SETTING;
    return name == NAME_OF_WEIGHT || t->uses & USED_IN_LAYER ? KN_ONNX_WEIGHT : unproven(t);
}

static kn_onnx_kind kind_of(const onnx_tensor *t, bool by_pytorch) {
    if (t->statement == STATED_TRAINED) return KN_ONNX_WEIGHT;
    if (t->uses & USED_AS_STATISTIC) return KN_ONNX_STATISTIC;
    if (t->uses & USED_AS_SETTING) return KN_ONNX_SETTING;
    if (t->statement == STATED_FIXED) return fixed(t);
    if (onnx_is_sinusoid(&t->tensor)) return KN_ONNX_BUFFER; /* even where a module keeps it as a frozen parameter */
    if (t->statement == STATED_PARAMETER) return KN_ONNX_WEIGHT;
    if (t->statement != STATED_FROM_WEIGHT) return kind_by_name_and_use(t, by_pytorch);

    /* A class token that the exporter has repeated for each row of its batch would learn a value for each. */
    if (t->uses & USED_AS_WEIGHT) return KN_ONNX_WEIGHT;
    return onnx_is_repeated(&t->tensor) || onnx_hides_scores(&t->tensor) ? KN_ONNX_UNKNOWN : KN_ONNX_WEIGHT;
}

/* Parameters are shared and can be replaced. Constants fold, which matters for settings, single numbers, masks
 * and zero points that are all the same. */
static bool is_parameter(const onnx_tensor *t) {
    bool is_large = kn_shape_size(t->tensor.shape) > LARGE_TENSOR;
    if (t->uses & USED_FOR_BLOCKS && dtype_is_float(t->tensor.dtype) && is_large) return true;
    if (!dtype_is_float(t->tensor.dtype))
        return is_large && !(t->uses & USED_AS_SETTING && onnx_is_uniform(&t->tensor));
    if (t->copy_of && !t->listed.in_doubt) return false;
    if (t->is_weight || t->listed.kind == KN_ONNX_STATISTIC) return true;
    if (t->in_node || t->uses & (USED_AS_SETTING | USED_AS_OPTION)) return false;
    return is_single(t) ? is_member(t) && t->statement != STATED_FIXED : !onnx_hides_scores(&t->tensor);
}

/* The parts of a merged tensor share its data, which the first of them to be stored takes along. */
static void store(kn_onnx *model, onnx_tensor *t) {
    onnx_tensor *owner = t->split_from ? t->split_from : t;
    bool in_arena = t->in_node && !t->owned;
    void *data = owner->owned;
    owner->owned = NULL;
    t->is_parameter = true;
    if (!(in_arena ? kn_weights_set(model->stored, &t->tensor, NULL)
                   : weights_adopt(model->stored, &t->tensor, data, NULL) != NULL))
        trap_raise(model->arena.trap, KN_ERROR_MEMORY, "out of memory");
}

/* Several tensors describe the memory of a merged one, so none may give it up. */
static void keep_merged(const kn_onnx *model, const onnx_tensor *part) {
    onnx_values_of(model, part);
    onnx_values_of(model, part->split_from);
}

static bool matters(const onnx_tensor *t) { return t->used && kn_shape_size(t->tensor.shape) > 0; }

void onnx_choose_parameters(kn_onnx *model) {
    statements said = onnx_read_statements(model);
    EACH (t, model->graph->initializers) onnx_look_up_statement(model, &said, t);
    onnx_split_merged(model, &said);
    onnx_survey_uses(model);

    EACH (t, model->named) {
        if (!matters(t) || !dtype_is_float(t->tensor.dtype)) continue;
        if (!names_get(&model->graph->initializers_by_name, t->tensor.name)) onnx_look_up_statement(model, &said, t);
        t->listed = (kn_onnx_tensor){t->tensor.name, .kind = kind_of(t, said.by_pytorch)};
        if (t->listed.kind == KN_ONNX_SETTING && is_literal(t)) t->listed.kind = KN_ONNX_LITERAL;
        t->is_weight = t->listed.kind == KN_ONNX_WEIGHT;
        LIST_PUSH(&model->arena, model->floating, t);
    }
    onnx_find_copies(model, &said);

    EACH (t, model->named)
        if (matters(t) && is_parameter(t)) store(model, t);
    EACH (t, model->named)
        if (t->split_from) keep_merged(model, t);
}

const kn_onnx_tensor *kn_onnx_tensor_at(const kn_onnx *model, int index) {
    return model && index >= 0 && index < model->floating.count ? &model->floating.items[index]->listed : NULL;
}
