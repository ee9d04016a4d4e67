/* What each stored tensor becomes in one import: what choose.c has made of it, as the options amend that. */
#include "frontend/onnx/importer.h"
#include "frontend/onnx/parameters/evidence.h"
#include "runtime/host/locale.h"
#include "runtime/weights.h"

struct onnx_treatment {
    bool is_parameter, is_trained, is_tied;
    bool has_aliases; /* its names have been given to its parameter */
};

static onnx_treatment *treatment_of(const onnx_importer *im, const onnx_tensor *t) {
    return &im->treatments[t->number];
}

/* The tensor whose parameter stands for this one. */
static const onnx_tensor *bearer_of(const onnx_importer *im, const onnx_tensor *t) {
    return treatment_of(im, t)->is_tied ? t->copy_of : t;
}

/* ---- Values that the caller is going to give ---- */

static bool gives_another_value(const onnx_importer *im, const onnx_tensor *t, bool is_tied) {
    const kn_weights *weights = im->options.weights;
    const kn_tensor *given = kn_weights_find(weights, t->tensor.name);
    if (!given || !is_tied) return given && !onnx_holds_copy(onnx_values_of(im->model, t), given, false);

    const kn_tensor *original = kn_weights_find(weights, t->copy_of->tensor.name);
    return !onnx_holds_copy(given, original ? original : onnx_values_of(im->model, t->copy_of), t->transposed);
}

static void start_treatment(onnx_importer *im, const onnx_tensor *t) {
    kn_onnx_copies copies = im->options.copies;
    bool is_tied = t->copy_of && (t->listed.in_doubt ? copies == KN_COPIES_TIED : copies != KN_COPIES_APART);
    bool is_shared = kn_graph_find(im->options.beside, KN_PARAMETERS, t->tensor.name) != NULL;
    bool is_given = t->used && (is_shared || gives_another_value(im, t, is_tied));
    is_tied &= !is_given;
    bool is_parameter = !is_tied && (t->is_parameter || t->is_weight || is_given);
    *treatment_of(im, t) = (onnx_treatment){is_parameter, t->is_weight, is_tied, false};
}

/* Either way of training them may be the wrong one. */
static void hold_back_doubtful_copies(onnx_importer *im) {
    EACH (t, im->model->floating)
        if (t->listed.in_doubt && im->options.copies == KN_COPIES_AS_PROVEN)
            treatment_of(im, t)->is_trained = treatment_of(im, t->copy_of)->is_trained = false;
}

/* ---- The pattern ---- */

static bool name_fits(const char *name, const char *glob) { return !strcmp(name, glob) || plain_glob_fits(glob, name); }

static bool fits(const onnx_tensor *t, const char *glob) {
    EACH (user, t->users)
        if (name_fits(user, glob)) return true;
    return name_fits(t->tensor.name, glob);
}

static bool fits_an_input(const kn_onnx *model, const char *glob) {
    EACH (input, model->graph->inputs)
        if (name_fits(input->declared.name, glob)) return true;
    return false;
}

static void set_trained(onnx_importer *im, const onnx_tensor *t, bool is_trained) {
    onnx_treatment *treatment = treatment_of(im, bearer_of(im, t));
    treatment->is_trained = is_trained;
    treatment->is_parameter |= is_trained;
}

/* "encoder.*" means the encoder's weights, and not its statistics and constants too. */
static void apply_glob(onnx_importer *im, const char *glob) {
    bool takes_away = *glob == '!', fits_weight = false, fits_any = false;
    glob += takes_away;
    EACH (t, im->model->floating) fits_weight |= t->is_weight && fits(t, glob);

    EACH (t, im->model->floating) {
        if (!fits(t, glob)) continue;
        fits_any = true;
        if (takes_away && !t->is_weight) set_trained(im, t, false);
        if (!takes_away && (t->is_weight || !fits_weight || strcmp(t->tensor.name, glob) == 0))
            set_trained(im, t, true);
    }
    if (!fits_any && !takes_away && !fits_an_input(im->model, glob))
        onnx_give_up(im->g, KN_ERROR_INVALID, "the pattern \"%s\" matches no parameter or other floating tensor", glob);
}

static void apply_pattern(onnx_importer *im, const char *pattern) {
    for (char *rest = arena_string(im->arena, pattern), *glob; (glob = strsep(&rest, ","));) apply_glob(im, glob);
}

/* ---- The graph ---- */

static bool has_usual_parameters(const onnx_importer *im) {
    EACH (t, im->model->named)
        if (treatment_of(im, t)->is_parameter != t->is_parameter) return false;
    return true;
}

static void store_values(onnx_importer *im) {
    kn_weights *usual = im->model->stored;
    bool is_usual = has_usual_parameters(im);
    kn_weights *stored = im->g->stored = is_usual ? weights_hold(usual) : kn_weights_new(0);
    if (!stored) ir_fail_memory(im->g);

    EACH (t, im->model->named) {
        const char *name = t->tensor.name;
        if (is_usual || !treatment_of(im, t)->is_parameter) continue;
        if (!(t->is_parameter ? weights_share(stored, name, usual, name, NULL)
                              : kn_weights_set(stored, &t->tensor, NULL)))
            ir_fail_memory(im->g);
    }
}

void onnx_plan_tensors(onnx_importer *im) {
    if ((unsigned)im->options.copies > KN_COPIES_APART)
        onnx_give_up(im->g, KN_ERROR_INVALID, "the option `copies` is no kn_onnx_copies");

    im->treatments = ARENA_NEW(im->arena, onnx_treatment, im->model->named.count + 1);
    EACH (t, im->model->named) start_treatment(im, t);
    hold_back_doubtful_copies(im);
    if (im->options.also_trained) apply_pattern(im, im->options.also_trained);
    store_values(im);
}

static void add_aliases(ir_graph *g, ir_variable *variable, const onnx_tensor *t) {
    if (strcmp(variable->node->name, t->tensor.name) != 0)
        LIST_PUSH(&g->arena, variable->aliases, ir_string(g, t->tensor.name));
    EACH (user, t->users) LIST_PUSH(&g->arena, variable->aliases, ir_string(g, user));
}

ir_node *onnx_add_tensor(onnx_importer *im, const onnx_tensor *t) {
    ir_graph *g = im->g;
    if (t->unsupported) {
        onnx_note_refusal(im, "initialiser", NULL, "type %s", t->unsupported);
        return &g->poison;
    }

    const onnx_tensor *bearer = bearer_of(im, t);
    if (!treatment_of(im, bearer)->is_parameter) {
        const kn_tensor *own = onnx_values_of(im->model, t);
        return ir_constant(g, own->dtype, ir_dims_from(own->shape), own->data);
    }

    const kn_tensor *held = &bearer->tensor;
    ir_node *x = ir_declare(g, IR_PARAMETER, held->name, held->dtype, held->shape.rank, held->shape.dims);
    ir_variable *variable = ir_find_variable(g, held->name);
    variable->untrained = dtype_is_float(held->dtype) && !treatment_of(im, bearer)->is_trained;
    if (!treatment_of(im, t)->has_aliases) add_aliases(g, variable, t);
    treatment_of(im, t)->has_aliases = true;
    return bearer != t && t->transposed ? ir_permute(x, IR_DIMS(1, 0)) : x;
}
