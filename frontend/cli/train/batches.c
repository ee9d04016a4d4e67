/* Full batches and a short last one run on one graph if its rows have a length, and else on a graph each. Those are the
 * entries of one program, and so share the weights and the optimizer's state. */
#include "frontend/cli/train/train.h"
#include <inttypes.h>

enum { USUAL_BATCH = 32 };
static const char *const measures[] = {"kiln.train.loss", "kiln.train.accuracy"};

static strings column_names(const trainer *t, const model *m) {
    strings names = {0};
    for (int i = 0; i < m->inputs.count; i++)
        if (!find_tensor(t->fixed, m->inputs.at[i].name)) add_string(&names, m->inputs.at[i].name);
    if (t->a->label && !find_tensor(m->inputs, t->a->label)) add_string(&names, t->a->label);
    return names;
}

static dataset load_dataset(const trainer *t, const model *m, strings files) {
    strings names = column_names(t, m);
    tensors found = load_tensors(files, names);
    dataset d = {.path = files.at[0], .files = files};
    for (int i = 0; i < names.count; i++) {
        const kn_tensor *column = find_tensor(found, names.at[i]);
        if (!column && find_tensor(m->inputs, names.at[i]))
            fail("%s lacks the input \"%s\"; if it is the same for every batch, give it with -i", d.path, names.at[i]);
        if (!column) fail("%s lacks the labels \"%s\"", d.path, names.at[i]);
        if (!column->shape.rank || !column->shape.dims[0])
            fail("%s: \"%s\" is %s, and so has no rows", d.path, column->name, type_text(column->dtype, column->shape));
        if (i && column->shape.dims[0] != d.rows)
            fail("%s: \"%s\" has %" PRId64 " rows, but \"%s\" has %" PRId64, d.path, names.at[0], d.rows, column->name,
                 column->shape.dims[0]);
        d.rows = column->shape.dims[0];
        add_tensor(&d.columns, *column);
    }
    if (!d.rows) fail("the model has no input to take the rows of %s", d.path);
    return d;
}

static void check_rows_fit(const dataset *d, const kn_tensor *column, const kn_tensor *input) {
    bool fits = input->shape.rank < 0 || input->shape.rank == column->shape.rank;
    for (int axis = 1; fits && axis < input->shape.rank; axis++)
        fits = input->shape.dims[axis] < 0 || input->shape.dims[axis] == column->shape.dims[axis];
    if (!fits)
        fail("%s: the rows of \"%s\", %s, do not fit the model's input, %s", d->path, column->name,
             type_text(column->dtype, column->shape), type_text(input->dtype, input->shape));
}

static bool can_resize(const kn_graph *g, int64_t rows, strings inputs) {
    kn_graph *resized = kn_graph_with_batch(g, rows, inputs.count, inputs.at, NULL);
    bool made = resized != NULL;
    kn_graph_free(resized);
    return made;
}

static strings dims_but_batch(const trainer *t, const model *m) {
    strings dims = {0};
    dimension dim;
    for (int i = 0; i < t->a->dims.count; i++)
        if (parse_dimension(t->a->dims.at[i], &dim) && !is_batch_dimension(m, dim.name))
            add_string(&dims, t->a->dims.at[i]);
    return dims;
}

/* The fixed inputs, and then the shapes of the model's columns with so many rows. */
static tensors examples_for(const trainer *t, const model *m, const dataset *d, int64_t rows) {
    tensors examples = {0};
    for (int i = 0; i < t->fixed.count; i++) add_tensor(&examples, t->fixed.at[i]);
    for (int i = 0; i < d->columns.count; i++) {
        kn_tensor column = d->columns.at[i];
        column.shape.dims[0] = rows;
        column.data = NULL;
        if (!m || find_tensor(m->inputs, column.name)) add_tensor(&examples, column);
    }
    return examples;
}

/* An open batch dimension is set on import; a fixed one is changed afterwards. */
static kn_graph *graph_for_rows(const trainer *t, model *m, const dataset *d, int64_t rows) {
    strings names = {0};
    int64_t declared = rows;
    for (int i = 0; i < d->columns.count; i++) {
        const kn_tensor *column = &d->columns.at[i], *input = find_tensor(m->inputs, column->name);
        if (!input) continue;
        check_rows_fit(d, column, input);
        if (input->shape.rank > 0 && input->shape.dims[0] >= 0) declared = input->shape.dims[0];
        add_string(&names, column->name);
    }
    kn_graph *g = make_graph(m, dims_but_batch(t, m), examples_for(t, m, d, declared));
    require_inputs_known(g, t->fixed);
    if (declared == rows || m->rows_have_length) return g;
    kn_graph *resized = kn_graph_with_batch(g, rows, names.count, names.at, &last_error);
    if (resized || last_error.status != KN_ERROR_UNSUPPORTED) return keep_graph(resized);
    const char *split = format("%s has %" PRId64 " rows, in batches of %" PRId64, d->path, d->rows, d->batch);
    if (rows == 1 && can_resize(g, declared + 1, names))
        fail("%s\n%s, which leaves a batch of one row, too few for the statistics in %s; choose another --batch",
             last_error.message, split, m->path);
    fail("%s\n%s can only take whole batches of %" PRId64 " rows; %s", last_error.message, m->path, declared, split);
}

/* The name of the open dimension that is the first axis of all the model's columns, or NULL. */
static const char *rows_dimension(const model *m, const dataset *d) {
    const char *name = NULL;
    for (int i = 0; m->onnx && i < m->inputs.count; i++) {
        const kn_onnx_input *input = kn_onnx_input_at(m->onnx, i);
        if (!find_tensor(d->columns, input->name)) continue;
        if (input->shape.rank < 1 || !input->dim_names[0] || (name && strcmp(name, input->dim_names[0]) != 0))
            return NULL;
        name = input->dim_names[0];
    }
    return name;
}

static bool can_differentiate(kn_graph *g, kn_value y) {
    strings names = graph_names(g, KN_PARAMETERS);
    kn_value *trained = NEW(kn_value, names.count);
    int count = 0;
    for (int i = 0; i < names.count; i++)
        if (kn_is_trained(trained[count] = kn_graph_find(g, KN_PARAMETERS, names.at[i]))) count++;
    if (count) kn_grads(kn_sum(y), count, trained, NEW(kn_value, count));
    return kn_graph_ok(g, NULL);
}

static bool batch_has_range(const trainer *t, const model *m) {
    bool has_range = false;
    dimension dim;
    for (int i = 0; i < t->a->dims.count; i++)
        if (parse_dimension(t->a->dims.at[i], &dim) && is_batch_dimension(m, dim.name)) has_range = dim.is_range;
    return has_range;
}

/* A graph whose rows have a length, for the last batch; or NULL. One row gets an exact graph, which batch statistics
 * can refuse. */
static kn_graph *graph_with_length(const trainer *t, model *m, const dataset *d) {
    int64_t last = d->steps[1].rows;
    if (!d->steps[0].rows || !last || t->ranks.transport) return NULL;
    if (m->rows_have_length) return graph_for_rows(t, m, d, d->batch);
    const char *name = rows_dimension(m, d);
    if (!name || last == 1 || (t->a->lora && !batch_has_range(t, m))) return NULL;

    strings dims = dims_but_batch(t, m);
    add_string(&dims, format("%s=2..%" PRId64, name, d->batch));
    kn_graph *g = try_graph(m, dims, examples_for(t, m, d, d->batch));
    kn_value y = g ? kn_graph_find(g, KN_OUTPUTS, t->a->of) : NULL;
    return y && only_rows_have_length(y) && (d != &t->training || can_differentiate(g, y)) ? g : NULL;
}

/* Which of several files holds the labels. That is only worth reading them again for once a message needs it. */
static const char *file_of_labels(const void *context, const char *name) {
    const dataset *d = context;
    const char *unnamed = d->path, *prefix = format("%s=", name);
    for (int i = 0; i < d->files.count; i++) {
        const char *path = d->files.at[i];
        if (strncmp(path, prefix, strlen(prefix)) == 0) return path + strlen(prefix);
        kn_weights *file = new_weights(0);
        if (d->files.count == 1 || !kn_weights_load(file, path, NULL)) continue;
        if (kn_weights_find(file, name)) return path;
        if (kn_weights_count(file) == 1 && !find_tensor(d->columns, kn_weights_at(file, 0)->name)) unnamed = path;
    }
    return unnamed;
}

/* A model that has its own loss may name its accuracy; else its one matrix of scores is held against its labels. */
static kn_value find_accuracy(const arguments *a, const dataset *d, kn_graph *g, int64_t rows) {
    kn_value own = kn_graph_find(g, KN_OUTPUTS, "accuracy"), found[2] = {0};
    if (own && is_float(kn_dtype_of(own))) return kn_mean(own);
    for (kn_role role = KN_INPUTS; role <= KN_OUTPUTS; role++) {
        strings names = graph_names(g, role);
        for (int i = 0; i < names.count; i++) {
            kn_value x = kn_graph_find(g, role, names.at[i]);
            bool label = a->label ? strcmp(a->label, names.at[i]) == 0 : kn_shape_of(x).rank == 1;
            bool scores = is_float(kn_dtype_of(x)) && kn_shape_of(x).rank == 2 && kn_dim(x, 1) > 1;
            if (kn_dim(x, 0) != rows || !(role == KN_INPUTS ? label && is_integer(kn_dtype_of(x)) : scores)) continue;
            if (found[role]) return NULL;
            found[role] = x;
        }
    }
    const kn_tensor *classes = found[0] && found[1] ? find_tensor(d->columns, kn_name_of(found[KN_INPUTS])) : NULL;
    if (!classes || number_count(classes) != d->rows) return NULL;
    objective o = classes_objective(a, found[KN_OUTPUTS], found[KN_INPUTS], classes);
    return add_accuracy(&o);
}

static void add_measures(const trainer *t, dataset *d, step *s, bool trains) {
    const arguments *a = t->a;
    kn_value loss = find_output(s->graph, a->of), accuracy;
    if (a->loss) {
        objective o =
            make_objective(a, loss, &(labels){*find_tensor(d->columns, a->label), file_of_labels, d}, s->bound);
        d->has_ignored = o.labelled != NULL;
        loss = add_loss(&o);
        accuracy = add_accuracy(&o);
    } else {
        if (kn_shape_of(loss).rank > 1)
            fail("\"%s\" is %s, which is no loss; to add one, give --loss and --label", a->of,
                 type_text(kn_dtype_of(loss), kn_shape_of(loss)));
        if (kn_shape_of(loss).rank || !is_float(kn_dtype_of(loss))) loss = kn_mean(loss);
        accuracy = find_accuracy(a, d, s->graph, s->bound);
    }
    kn_output(measures[0], kn_mean_across_ranks(kn_cast(loss, KN_F32), measures[0]));
    if (accuracy) kn_output(measures[1], kn_cast(accuracy, KN_F32));
    s->has_accuracy = accuracy != NULL;
    if (trains) add_optimizer(a, loss, t->last_step);
}

static void make_graphs(const trainer *t, model *m, dataset *d, int64_t batch) {
    d->batch = batch;
    d->steps[0].rows = d->rows >= batch ? batch : 0;
    d->steps[1].rows = d->rows % batch;

    kn_graph *of_any_size = graph_with_length(t, m, d);
    if (of_any_size) of_any_size = with_adapters(t->a, of_any_size);
    /* Full batches train up to a sixth faster on code of their own. */
    bool serves_all = d != &t->training || m->rows_have_length || batch_has_range(t, m);
    for (step *s = d->steps; s < d->steps + 2; s++) {
        if (!s->rows) continue;
        bool has_length = of_any_size && (serves_all || s->rows < batch);
        s->graph = has_length ? of_any_size : with_adapters(t->a, graph_for_rows(t, m, d, s->rows));
        s->bound = m->rows_have_length ? m->inputs.at[0].shape.dims[0] : has_length ? batch : s->rows;
    }
}

/* A column gets a buffer that each batch is gathered into. */
static void bind_step(const trainer *t, dataset *d, step *s) {
    int inputs = kn_program_count(t->program, s->entry, KN_INPUTS);
    s->inputs = NEW(const void *, inputs);
    tensors given = s == &t->update ? t->fixed : with_lengths(s->graph, examples_for(t, NULL, d, s->rows));
    for (int i = s == &t->update; i < inputs; i++) {
        const kn_tensor *input = kn_program_tensor(t->program, s->entry, KN_INPUTS, i);
        kn_tensor *column = (kn_tensor *)find_tensor(d->columns, input->name);
        if (column && s == &t->update) fail("the update reads \"%s\", which differs between ranks", input->name);
        if (column) *column = converted(column, input->dtype);
        kn_tensor sized = sized_input(s->graph, input->name, given);
        s->inputs[i] = column ? allocate(bytes_of(input), 1) : input_data(&sized, find_tensor(given, input->name));
    }
    s->outputs = output_buffers(t->program, s->entry, NULL);
    for (int i = 0; i < kn_program_count(t->program, s->entry, KN_OUTPUTS); i++) {
        const char *name = kn_program_tensor(t->program, s->entry, KN_OUTPUTS, i)->name;
        if (strcmp(name, measures[0]) == 0) s->outputs[i] = &s->loss;
        if (strcmp(name, measures[1]) == 0) s->outputs[i] = &s->accuracy;
    }
}

static void bind_update(trainer *t) {
    bind_step(t, &t->training, &t->update);
    t->exchanged = *kn_program_tensor(t->program, t->update.entry, KN_INPUTS, 0);
    t->exchanged.shape.dims[0]++;
    t->update.inputs[0] = t->exchanged.data = allocate(bytes_of(&t->exchanged), 1);
    for (step *s = t->training.steps; s < t->training.steps + 2; s++)
        if (s->rows) s->outputs[kn_program_count(t->program, s->entry, KN_OUTPUTS) - 1] = (void *)t->exchanged.data;
}

static void split_for_ranks(trainer *t, step *s) {
    if (!t->update.graph) t->update.graph = keep_graph(kn_step_update(s->graph, &last_error));
    kn_split_options options = KN_SPLIT_DEFAULTS;
    options.weight = (double)s->rows;
    options.loss = measures[0];
    options.combine = (kn_rank_rule)t->a->ranks;

    strings with_rows = {0};
    for (int i = 0; i < t->training.columns.count; i++) add_string(&with_rows, t->training.columns.at[i].name);
    options.input_count = with_rows.count;
    options.inputs = with_rows.at;
    s->graph = keep_graph(kn_step_gradients(s->graph, &options, &last_error));
}

static int64_t batch_size(const trainer *t) {
    dimension dim;
    if (t->a->batch) return t->a->batch;
    for (int i = t->a->dims.count - 1; i >= 0; i--)
        if (parse_dimension(t->a->dims.at[i], &dim) && is_batch_dimension(&t->model, dim.name) && dim.size)
            return dim.size;
    const kn_tensor *input = find_tensor(t->model.inputs, t->training.columns.at[0].name);
    return input && input->shape.rank > 0 && input->shape.dims[0] > 1 ? input->shape.dims[0] : USUAL_BATCH;
}

static void compile_steps(trainer *t) {
    dataset *sets[] = {&t->training, &t->training, &t->validation, &t->validation};
    kn_graph *graphs[5] = {t->plain};
    kn_entry entries[5];
    int count = 0;
    for (int i = 0; i < 4; i++)
        if (sets[i]->steps[i % 2].rows) graphs[++count] = sets[i]->steps[i % 2].graph;
    kn_weights *weights = without_tied_copies(&t->model, t->plain, load_weights(t->a, count + 1, graphs, SOME_WEIGHTS));
    for (int i = count = 0; i < 4; i++) {
        step *s = &sets[i]->steps[i % 2];
        bool trains = sets[i] == &t->training;
        if (!s->rows) continue;
        if (i % 2 && s->graph == s[-1].graph) {
            s->entry = s[-1].entry;
            s->has_accuracy = s[-1].has_accuracy;
            continue;
        }

        add_measures(t, sets[i], s, trains);
        if (trains && t->ranks.transport) split_for_ranks(t, s);
        s->entry = count;
        entries[count++] =
            (kn_entry){format("step%d", i), s->graph, trains ? NULL : measures, trains ? 0 : 1 + s->has_accuracy};
    }
    t->update.entry = count;
    if (t->update.graph) entries[count++] = (kn_entry){.name = "update", .graph = t->update.graph};
    kn_compile_options options = compile_options(t->a);
    t->program = keep_program(kn_compile_entries(count, entries, &options, &last_error));
    for (int i = 0; i < 4; i++)
        if (sets[i]->steps[i % 2].rows) bind_step(t, sets[i], &sets[i]->steps[i % 2]);
    if (t->update.graph) bind_update(t);
    t->runner = start_runner(t->a, t->program, weights);
}

static void count_steps(trainer *t) {
    const arguments *a = t->a;
    t->steps_per_epoch = (t->training.rows - 1) / (t->training.batch * t->ranks.count) + 1;
    t->last_step = (a->epochs ? a->epochs : 1) * t->steps_per_epoch;
    if (a->steps && (!a->epochs || a->steps < t->last_step)) t->last_step = a->steps;
}

void prepare_trainer(trainer *t, const arguments *a, ranks r) {
    *t = (trainer){.a = a, .ranks = r, .model = open_model(a->operands.at[0])};
    if (a->output && ends_with(a->output, ".onnx") && !t->model.onnx)
        fail_usage(a, "only an ONNX model can be written back as ONNX; name a .safetensors or .kiln file");
    t->fixed = load_tensors(a->inputs, input_names(&t->model));
    if (find_tensor(t->fixed, a->label)) fail("the labels \"%s\" belong in --data, not in -i", a->label);
    if (a->label && !a->loss && !find_tensor(t->model.inputs, a->label))
        fail("the model has no input \"%s\"; to compare \"%s\" with it, give --loss", a->label, a->of);
    t->training = load_dataset(t, &t->model, a->data);
    int64_t batch = t->training.batch = batch_size(t);
    t->plain = t->model.onnx ? graph_for_rows(t, &t->model, &t->training, batch)
                             : make_graph(&t->model, (strings){0}, t->fixed);
    if (t->model.onnx) review_tensors(a, &t->model, t->plain);
    if (a->checkpoint) t->stored_digest = digest_of_weights(kn_graph_weights(t->plain));
    if (a->checkpoint) t->given_digest = digest_of_weights(given_weights(a));
    if (a->lora) start_lora(t);
    count_steps(t);

    make_graphs(t, &t->model, &t->training, batch);
    if (a->validate.count) {
        model other = a->eval_model ? open_model(a->eval_model) : t->model;
        t->validation = load_dataset(t, &other, a->validate);
        make_graphs(t, &other, &t->validation, batch);
    }
    compile_steps(t);
}

int64_t count_samples(const trainer *t, const dataset *d, const int64_t *order, int64_t first, int64_t rows) {
    int64_t end = first + rows < d->rows ? first + rows : d->rows, count = 0;
    if (!d->has_ignored) return end > first ? end - first : 0;

    const kn_tensor *classes = find_tensor(d->columns, t->a->label);
    int64_t width = number_count(classes) / d->rows;
    for (int64_t i = first; i < end; i++) count += count_labelled(t->a, classes, (order ? order[i] : i) * width, width);
    return count;
}

static const char *files_text(const dataset *d) {
    const char *text = d->path;
    for (int i = 1; i < d->files.count; i++) text = format("%s and %s", text, d->files.at[i]);
    return text;
}

const step *run_batch(const trainer *t, dataset *d, const int64_t *order, int64_t first) {
    const step *s = &d->steps[d->rows - first < d->batch];
    for (int i = 0; i < kn_program_count(t->program, s->entry, KN_INPUTS); i++) {
        const kn_tensor *column = find_tensor(d->columns, kn_program_tensor(t->program, s->entry, KN_INPUTS, i)->name);
        size_t bytes = column ? bytes_of(column) / (size_t)d->rows : 0;
        for (int64_t row = 0; bytes && row < s->rows; row++)
            memcpy((char *)s->inputs[i] + (size_t)row * bytes,
                   (const char *)column->data + (size_t)(order ? order[first + row] : first + row) * bytes, bytes);
    }
    if (!kn_run_entry(t->runner, s->entry, s->inputs, s->outputs, &last_error))
        fail("in a batch of %s: %s", files_text(d), last_error.message);
    return s;
}

const step *train_on_batches(trainer *t, const int64_t *order, int64_t first, bool *stop) {
    dataset *d = &t->training;
    if (!t->ranks.transport) return run_batch(t, d, order, first);
    int64_t own = first + t->ranks.own * d->batch;
    int64_t last = number_count(&t->exchanged) - 1;
    if (count_samples(t, d, order, own, d->batch)) {
        run_batch(t, d, order, own);
    } else { /* it still counts a run, as it would after resuming from rank 0's checkpoint */
        memset((void *)t->exchanged.data, 0, bytes_of(&t->exchanged));
        shift_random_state(t, 0, 1);
    }
    set_number(t->exchanged.dtype, (void *)t->exchanged.data, last, *stop);
    sum_over_ranks(&t->ranks, &t->exchanged);
    *stop = get_number(&t->exchanged, last) != 0;
    require(kn_run_entry(t->runner, t->update.entry, t->update.inputs, t->update.outputs, &last_error));
    return &t->update;
}
