/* --lora: the graphs that train are the model with adapters, and what is saved is the model with them merged. */
#include "frontend/cli/train/train.h"
#include <inttypes.h>
#include <math.h>

static const char *adapted_pattern(const arguments *a) { return joined_pattern(a->lora_on); }

kn_graph *with_adapters(const arguments *a, kn_graph *g) {
    if (!a->lora) return g;
    kn_lora_options options = KN_LORA_DEFAULTS;
    options.rank = a->lora;
    if (!isnan(a->lora_alpha)) options.alpha = a->lora_alpha;
    options.pattern = adapted_pattern(a);
    options.also_trained = wrt_pattern(a);
    return keep_graph(kn_graph_with_lora(g, &options, &last_error));
}

const char *lora_settings(const arguments *a) {
    if (!a->lora) return "";
    return format(" --lora %" PRId64 " --lora-alpha %g --lora-on %s", a->lora,
                  isnan(a->lora_alpha) ? (double)a->lora : a->lora_alpha, a->lora_on.count ? adapted_pattern(a) : "*");
}

void start_lora(trainer *t) {
    const arguments *a = t->a;
    t->adapted = with_adapters(a, t->plain);

    int adapters = 0;
    int64_t trained = 0;
    strings names = graph_names(t->adapted, KN_PARAMETERS);
    for (int i = 0; i < names.count; i++) {
        kn_value x = kn_graph_find(t->adapted, KN_PARAMETERS, names.at[i]);
        if (kn_is_trained(x)) trained += kn_shape_size(kn_shape_of(x));
        if (!kn_graph_find(t->adapted, KN_PARAMETERS, format("%s.lora_a", names.at[i]))) continue;
        adapters++;
        t->keeps_adapters |= is_integer(kn_dtype_of(x));
    }
    note("adapting %d weight%s; %" PRId64 " numbers are trained", adapters, adapters == 1 ? "" : "s", trained);

    if (t->keeps_adapters && a->output && !ends_with(a->output, ".onnx") && !ends_with(a->output, ".kiln"))
        fail_usage(a, "quantised weights keep their adapters beside them, so -o needs a model: .onnx or .kiln");
}

bool is_frozen(const trainer *t, const char *name) {
    kn_value x = t->adapted ? kn_graph_find(t->adapted, KN_PARAMETERS, name) : NULL;
    return x && !kn_is_trained(x);
}
