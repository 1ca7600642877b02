/* A transport between the threads of one process, which makes a sharded run cheap enough for
 * property tests. It buffers nothing, and aborts on what would hang or corrupt a real one. */
#include "comm/communicator.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MOST_RANKS = 16, MOST_SENDS = 2, PATIENCE_SECONDS = 60 };

struct message {
    dg_envelope envelope;
    const void *data;
};

/* From one rank to another. */
struct channel {
    struct message messages[MOST_SENDS];
    int count;
};

struct member {
    dg_ranks ranks;
    struct world *world;
    pthread_cond_t has_news;
    int n_sending;
    int n_misses; /* peeks in vain, since a message last came or was taken */
};

struct world {
    pthread_mutex_t lock;
    struct member members[MOST_RANKS];
    struct channel channels[MOST_RANKS][MOST_RANKS];
};

static void await_news(struct member *self)
{
    const struct timespec deadline = {time(NULL) + PATIENCE_SECONDS};

    if (pthread_cond_timedwait(&self->has_news, &self->world->lock, &deadline) != 0)
        abort();
}

static void start_send(dg_ranks *ranks, int peer, dg_envelope envelope, const void *data)
{
    struct member *self = (struct member *)ranks;
    struct world *world = self->world;
    struct channel *channel = &world->channels[ranks->index][peer];

    pthread_mutex_lock(&world->lock);
    assert(channel->count < MOST_SENDS && envelope.label < DG_N_LABELS);
    assert(envelope.label == 0 || envelope.bytes <= ranks->most_bytes);
    channel->messages[channel->count++] = (struct message){envelope, data};
    self->n_sending++;
    self->n_misses = world->members[peer].n_misses = 0;
    pthread_cond_signal(&world->members[peer].has_news);
    pthread_mutex_unlock(&world->lock);
}

static void finish_sends(dg_ranks *ranks)
{
    struct member *self = (struct member *)ranks;

    pthread_mutex_lock(&self->world->lock);
    while (self->n_sending > 0)
        await_news(self);
    pthread_mutex_unlock(&self->world->lock);
}

/* It sleeps once the caller must have tried every peer that it waits for. */
static bool peek(dg_ranks *ranks, int peer, dg_envelope *envelope)
{
    struct member *self = (struct member *)ranks;
    const struct channel *channel = &self->world->channels[peer][ranks->index];

    pthread_mutex_lock(&self->world->lock);
    bool has_come = channel->count > 0;
    if (has_come)
        *envelope = channel->messages[0].envelope;
    else if (++self->n_misses > ranks->count)
        await_news(self);
    pthread_mutex_unlock(&self->world->lock);
    return has_come;
}

static void receive(dg_ranks *ranks, int peer, dg_envelope envelope, void *data)
{
    struct member *self = (struct member *)ranks;
    struct world *world = self->world;
    struct channel *channel = &world->channels[peer][ranks->index];

    pthread_mutex_lock(&world->lock);
    assert(channel->count > 0 && channel->messages[0].envelope.bytes == envelope.bytes);
    if (data)
        memcpy(data, channel->messages[0].data, envelope.bytes);
    channel->messages[0] = channel->messages[1];
    channel->count--;
    self->n_misses = 0;
    if (--world->members[peer].n_sending == 0)
        pthread_cond_signal(&world->members[peer].has_news);
    pthread_mutex_unlock(&world->lock);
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
            {i, count, count, most_bytes, start_send, finish_sends, peek, receive, close_nothing},
            world,
            PTHREAD_COND_INITIALIZER,
        };
        ranks[i] = &world->members[i].ranks;
    }
    return world;
}
