#include "runtime/cuda/device.h"
#include "runtime/host/threads.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static kn_cuda_device device;
static void *copying_stream;
static atomic_bool is_open;
static gpu_user *users;

static bool open_device(kn_cuda_failure *failure) {
    if (!kn_cuda_open_device(&device, failure)) return false;
    bool has_entered = kn_cuda_enter(&device, failure);
    bool ok = has_entered && kn_cuda_new_stream(&device, &copying_stream, failure);
    if (has_entered) kn_cuda_leave(&device);
    if (!ok) kn_cuda_close_device(&device);
    return ok;
}

const kn_cuda_device *gpu_enter(kn_cuda_failure *failure) {
    if (!atomic_load(&is_open)) {
        lock_take(&lock);
        if (!atomic_load(&is_open)) atomic_store(&is_open, open_device(failure));
        lock_release(&lock);
    }
    return !failure->status && kn_cuda_enter(&device, failure) ? &device : NULL;
}

bool gpu_report(const kn_cuda_failure *failure, kn_error *error) {
    kn_status status = failure->status == KN_CUDA_UNAVAILABLE    ? KN_ERROR_UNSUPPORTED
                       : failure->status == KN_CUDA_NO_MEMORY    ? KN_ERROR_MEMORY
                       : failure->status == KN_CUDA_WRONG_DEVICE ? KN_ERROR_INVALID
                                                                 : KN_ERROR_RUN;
    return error_set(error, status, "%s", failure->message);
}

void gpu_add_user(gpu_user *user) {
    lock_take(&lock);
    user->next = users;
    users = user;
    lock_release(&lock);
}

void gpu_remove_user(gpu_user *user) {
    lock_take(&lock);
    gpu_user **place = &users;
    while (*place && *place != user) place = &(*place)->next;
    if (*place) *place = user->next;
    lock_release(&lock);
}

bool gpu_wait_for_all(kn_cuda_failure *failure) {
    bool ok = true;
    lock_take(&lock);
    for (const gpu_user *user = users; ok && user; user = user->next) ok = kn_cuda_finish(&user->instance, failure);
    lock_release(&lock);
    return ok;
}

/* ---- Mirrors ---- */

static bool copy_mirror(residence *r, bool to_device, kn_cuda_failure *failure) {
    kn_cuda_pointer host = kn_cuda_address(r->data), to = to_device ? r->mirror : host,
                    from = to_device ? host : r->mirror;
    return kn_cuda_copy_now(&device, to, from, (int64_t)r->bytes, copying_stream, failure);
}

bool mirror_send(residence *r, const char *name, kn_cuda_failure *failure) {
    if (atomic_load(&r->latest) != LATEST_ON_HOST) return true;
    char what[256];
    snprintf(what, sizeof what, "tensor \"%s\"", name);
    residence_keep(r);

    lock_take(&r->lock);
    bool ok = atomic_load(&r->latest) != LATEST_ON_HOST;
    if (!ok) {
        ok = r->mirror ? gpu_wait_for_all(failure)
                       : kn_cuda_allocate(&device, &r->mirror, (int64_t)r->bytes, what, failure);
        ok = ok && copy_mirror(r, true, failure);
        if (ok) atomic_store(&r->latest, LATEST_ON_BOTH);
    }
    lock_release(&r->lock);
    return ok;
}

/* If the GPU has failed, the host's values become NaN, so that old ones cannot pass for the latest. */
bool mirror_fetch(residence *r, kn_error *error) {
    if (atomic_load(&r->latest) != LATEST_ON_GPU) return true;
    kn_cuda_failure failure = {0};
    lock_take(&r->lock);
    if (atomic_load(&r->latest) == LATEST_ON_GPU && gpu_enter(&failure)) {
        if (gpu_wait_for_all(&failure) && copy_mirror(r, false, &failure)) atomic_store(&r->latest, LATEST_ON_BOTH);
        kn_cuda_leave(&device);
    }
    if (failure.status) memset(r->data, 0xff, r->bytes);
    lock_release(&r->lock);
    return !failure.status || gpu_report(&failure, error);
}

void mirror_end(residence *r) {
    kn_cuda_failure ignored = {0};
    if (!r->mirror || !gpu_enter(&ignored)) return;
    gpu_wait_for_all(&ignored);
    kn_cuda_release(&device, &r->mirror);
    kn_cuda_leave(&device);
}
