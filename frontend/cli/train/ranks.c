/* Training as one of the processes that mpirun started. Rank 0 alone reads the checkpoint, prints and writes files. */
#include "frontend/cli/mpi/transport.h"
#include "frontend/cli/train/train.h"
#include <dlfcn.h>
#include <inttypes.h>
#include <math.h>

/* The launchers of Open MPI, MPICH and Slurm each have their own way to say it. */
static long ranks_launched(void) {
    const char *count = getenv("OMPI_COMM_WORLD_SIZE");
    if (!count) count = getenv("PMI_SIZE");
    if (!count && getenv("PMIX_RANK")) count = getenv("SLURM_STEP_NUM_TASKS");
    return count ? strtol(count, NULL, 10) : 1;
}

ranks join_ranks(void) {
    ranks r = {.count = 1, .sharers = 1};
    long launched = ranks_launched();
    if (launched <= 1) return r;
    void *module = dlopen(TRANSPORT_MODULE, RTLD_NOW | RTLD_GLOBAL); /* MPI's own modules look for its symbols */
    r.transport = module ? dlsym(module, TRANSPORT_SYMBOL) : NULL;
    if (!r.transport)
        fail("training on %ld ranks needs " TRANSPORT_MODULE ", which Kiln's build makes if it finds MPI: %s", launched,
             dlerror());
    if (strcmp(r.transport->version, KILN_VERSION) != 0)
        fail(TRANSPORT_MODULE " belongs to Kiln %s, not " KILN_VERSION, r.transport->version);
    r.transport->start(&r.own, &r.count, &r.sharers);
    if (r.count != launched)
        fail("%ld ranks were started, but MPI sees %d; use the mpirun of the MPI that Kiln was built with", launched,
             r.count);
    speak_as_rank(r.own);
    return r;
}

void leave_ranks(const ranks *r) {
    if (r->transport) r->transport->finish();
}

void sum_over_ranks(const ranks *r, const kn_tensor *numbers) {
    r->transport->sum((void *)numbers->data, (size_t)number_count(numbers), numbers->dtype == KN_F64);
}

static void require_same(const ranks *r, const char *own) {
    size_t length = strlen(own);
    r->transport->broadcast(&length, sizeof length);
    char *first = r->own ? allocate(length + 1, 1) : format("%s", own);
    r->transport->broadcast(first, length);
    if (strcmp(first, own) != 0) fail("this rank has\n  %s\nbut rank 0 has\n  %s", own, first);
}

/* A stale copy of a file on one machine would otherwise go unnoticed. */
static void require_same_files(const trainer *t) {
    uint64_t data = digest_of_tensors(t->training.columns) + digest_of_tensors(t->fixed);
    const step *s = &t->training.steps[!t->training.steps[0].rows];
    require_same(&t->ranks, format("a model with the digest %016" PRIx64, digest_of_graph(s->graph)));
    require_same(&t->ranks, format("data with the digest %016" PRIx64, data));
}

static void copy_from_first(const trainer *t, kn_role role, kn_weights *set) {
    for (int i = 0; i < kn_program_count(t->program, 0, role); i++) {
        kn_tensor tensor = *kn_weights_find(set, kn_program_tensor(t->program, 0, role, i)->name);
        require_same(&t->ranks, format("\"%s\" as %s", tensor.name, type_text(tensor.dtype, tensor.shape)));
        void *copy = t->ranks.own ? malloc(bytes_of(&tensor) + 1) : NULL;
        if (t->ranks.own && !copy) fail("out of memory");
        if (copy) tensor.data = copy;
        t->ranks.transport->broadcast((void *)tensor.data, bytes_of(&tensor));
        if (copy) require(kn_weights_set(set, &tensor, &last_error));
        free(copy);
    }
}

void shift_random_state(const trainer *t, uint64_t seed, uint64_t runs) {
    const kn_tensor *found = kn_weights_find(kn_runner_state(t->runner), RANDOM_STATE);
    if (!found) return;
    const uint64_t *old = found->data;
    kn_tensor shifted = {RANDOM_STATE, found->dtype, found->shape, (uint64_t[]){old[0] + seed, old[1] + runs}};
    require(kn_weights_set(kn_runner_state(t->runner), &shifted, &last_error));
}

static const char *number_option(const char *name, double value) {
    return isnan(value) ? "" : format(" --%s %.15g", name, value);
}

void start_from_first_rank(const trainer *t, const char *settings, kn_progress *progress) {
    const ranks *r = &t->ranks;
    if (!r->transport) return;
    static const char *const rules[] = {"", " --ranks mean", " --ranks sum"};
    static const char *const precisions[] = {"", " --precision bf16", " --precision tf32"};
    const arguments *a = t->a;
    kn_compile_options options = compile_options(a);
    require_same(r, format("%s%s%s%s%s%s%s%s%s", settings, rules[a->ranks], number_option("rate", a->rate),
                           number_option("momentum", a->momentum), number_option("decay", a->decay),
                           number_option("clip", a->clip), a->flush_denormals ? " --flush-denormals" : "",
                           precisions[options.precision], options.device == KN_DEVICE_CUDA ? " --device cuda" : ""));
    require_same_files(t);
    require_same(r, format("%d parameters and %d states", kn_program_count(t->program, 0, KN_PARAMETERS),
                           kn_program_count(t->program, 0, KN_STATES)));
    r->transport->broadcast(progress, sizeof *progress);
    copy_from_first(t, KN_PARAMETERS, kn_runner_weights(t->runner));
    copy_from_first(t, KN_STATES, kn_runner_state(t->runner));
    if (r->own) shift_random_state(t, next_random(&(uint64_t){(uint64_t)r->own}), 0); /* for masks of its own */
}
