#include "trainer/peers.h"

#include <stdlib.h>

void sp_combine(training_rows *data, void *values, int64_t n_values, int how) {
    const sp_peers *peers = data->job->peers;
    if (peers && n_values && !data->status && !peers->combine(values, n_values, how))
        data->status = SP_TRAINER_CANCELLED;
}

void *sp_message(grower *tree, size_t n_bytes) {
    if (!tree->message || n_bytes > tree->message_bytes) {
        free(tree->message);
        if (!(tree->message = malloc((tree->message_bytes = n_bytes) + 1))) tree->data->status = SP_TRAINER_NO_MEMORY;
    }
    return tree->message;
}
