/* A transport between the threads of one process, which makes a sharded run cheap enough for
 * property tests. It aborts on what would hang or corrupt a real one. */
#include "comm/communicator.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MOST_RANKS = 16, PATIENCE_SECONDS = 60 };

/* From one rank to another. A size of 0 means that nothing has been started. */
struct channel {
    const void *sent;
    void *received;
    size_t sent_bytes, received_bytes;
};

struct member {
    dg_ranks ranks;
    struct world *world;
    pthread_cond_t is_done;
    int n_pending;
};

struct world {
    pthread_mutex_t lock;
    struct member members[MOST_RANKS];
    struct channel channels[MOST_RANKS][MOST_RANKS];
};

static void finish_one(struct member *member)
{
    if (--member->n_pending == 0)
        pthread_cond_signal(&member->is_done);
}

/* Whoever starts the second half of a message delivers it. */
static void start(dg_ranks *ranks, int from, int to, struct channel half)
{
    struct member *self = (struct member *)ranks;
    struct world *world = self->world;
    struct channel *channel = &world->channels[from][to];

    assert(half.sent_bytes + half.received_bytes <= ranks->most_bytes);
    pthread_mutex_lock(&world->lock);
    self->n_pending++;
    if (channel->sent_bytes == 0 && channel->received_bytes == 0) {
        *channel = half;
    } else {
        const struct channel *send = half.sent ? &half : channel;
        const struct channel *receive = half.sent ? channel : &half;
        assert(send->sent && receive->received && send->sent_bytes == receive->received_bytes);
        memcpy(receive->received, send->sent, send->sent_bytes);
        *channel = (struct channel){0};
        finish_one(&world->members[from]);
        finish_one(&world->members[to]);
    }
    pthread_mutex_unlock(&world->lock);
}

static void start_send(dg_ranks *ranks, int peer, const void *data, size_t bytes)
{
    start(ranks, ranks->index, peer, (struct channel){.sent = data, .sent_bytes = bytes});
}

static void start_receive(dg_ranks *ranks, int peer, void *data, size_t bytes)
{
    start(ranks, peer, ranks->index, (struct channel){.received = data, .received_bytes = bytes});
}

static void wait_for_all(dg_ranks *ranks)
{
    struct member *self = (struct member *)ranks;
    const struct timespec deadline = {time(NULL) + PATIENCE_SECONDS};

    pthread_mutex_lock(&self->world->lock);
    while (self->n_pending > 0) {
        if (pthread_cond_timedwait(&self->is_done, &self->world->lock, &deadline) != 0)
            abort();
    }
    pthread_mutex_unlock(&self->world->lock);
}

static void close_nothing(dg_ranks *ranks)
{
    (void)ranks;
}

DG_API void *thread_ranks_create(int count, size_t most_bytes, dg_ranks **ranks);

/* Fills in `ranks`, and gives the memory that holds them, for free(). */
void *thread_ranks_create(int count, size_t most_bytes, dg_ranks **ranks)
{
    struct world *world = calloc(1, sizeof *world);

    assert(world && count <= MOST_RANKS);
    pthread_mutex_init(&world->lock, NULL);
    for (int i = 0; i < count; i++) {
        world->members[i] = (struct member){
            {i, count, count, most_bytes, start_send, start_receive, wait_for_all, close_nothing},
            world,
            PTHREAD_COND_INITIALIZER,
        };
        ranks[i] = &world->members[i].ranks;
    }
    return world;
}
