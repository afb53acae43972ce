#include "server/pool.h"

#include <string.h>

#include "base/clock.h"
#include "server/admission.h"

/* A refill waits this long while there is stock, so as not to compete with the new sandbox's first command. */
enum {
        REFILL_PAUSE_MS = 5
};

struct pool {
        TAILQ_ENTRY(pool) link;
        struct server *server;
        struct blueprint blueprint;
        TAILQ_HEAD(, sandbox) members; /* oldest first */
        int64_t size;
        struct timer refill;
        struct timer expiry;
};

static bool is_same_blueprint(const struct blueprint *one, const struct blueprint *other)
{
        return one->owner == other->owner && one->in_memory == other->in_memory && one->layers == other->layers &&
               strcmp(one->image, other->image) == 0 && strcmp(one->digest, other->digest) == 0 &&
               strcmp(one->profile, other->profile) == 0 &&
               memcmp(&one->limits, &other->limits, sizeof(one->limits)) == 0;
}

static struct sandbox *leave(struct sandbox *sandbox)
{
        struct pool *pool = TAKE_PTR(sandbox->pool);
        TAILQ_REMOVE(&pool->members, sandbox, pool_link);
        pool->size--;
        pool->server->metrics.pooled--;
        return sandbox;
}

static void drop(struct pool *pool)
{
        while (!TAILQ_EMPTY(&pool->members))
                sandbox_destroy(leave(TAILQ_FIRST(&pool->members)), NULL);
        timer_stop(&pool->refill);
        timer_stop(&pool->expiry);
        TAILQ_REMOVE(&pool->server->pools, pool, link);
        layer_release(&pool->blueprint.layers);
        free(pool);
}

void pools_drop_image(struct server *server, const char *image, const struct user *owner)
{
        for (struct pool *next = TAILQ_FIRST(&server->pools); next;) {
                struct pool *pool = TAKE_VALUE(next, TAILQ_NEXT(next, link));
                if ((!image || strcmp(pool->blueprint.image, image) == 0) && (!owner || pool->blueprint.owner == owner))
                        drop(pool);
        }
}

void pools_drop(struct server *server)
{
        pools_drop_image(server, NULL, NULL);
}

void pools_drop_layer(struct server *server, const struct layer *top)
{
        for (struct pool *next = TAILQ_FIRST(&server->pools); next;) {
                struct pool *pool = TAKE_VALUE(next, TAILQ_NEXT(next, link));
                if (pool->blueprint.layers == top)
                        drop(pool);
        }
}

/* At the global cap, a pool grows only at the cost of one that was used less recently and is larger. */
static bool make_room(struct pool *pool)
{
        struct server *server = pool->server;
        if (server->metrics.pooled < server->config.pool_total)
                return true;

        for (struct pool *other = TAILQ_LAST(&server->pools, pool_list); other != pool;
             other = TAILQ_PREV(other, pool_list, link)) {
                if (other->size > pool->size) {
                        sandbox_destroy(leave(TAILQ_FIRST(&other->members)), NULL);
                        return true;
                }
        }
        return false;
}

/* One at a time leaves builders free for callers that are waiting. When those outrun it, it also leaves cores idle. */
static bool wants_more(const struct pool *pool)
{
        const struct server *server = pool->server;
        const struct sandbox *member;
        int64_t starting = 0;

        TAILQ_FOREACH(member, &pool->members, pool_link)
                starting += member->state == SANDBOX_STARTING;
        bool is_outrun = pool->size - starting < server->config.pool / 2;
        return pool->size < server->config.pool && starting < (is_outrun ? (int64_t)server->builders.size : 1);
}

static bool add_member(struct pool *pool)
{
        struct server *server = pool->server;
        struct error err;

        if (admission_check(server, &pool->blueprint, &err) < 0 || !make_room(pool))
                return false;
        struct sandbox *sandbox = sandbox_new(server, &pool->blueprint, NULL);
        if (!sandbox)
                return false;
        if (sandbox_start(sandbox, &(struct sandbox_spec){ 0 }, NULL, &err) < 0) {
                sandbox_destroy(sandbox, NULL);
                return false;
        }
        sandbox->pool = pool;
        TAILQ_INSERT_TAIL(&pool->members, sandbox, pool_link);
        pool->size++;
        server->metrics.pooled++;
        return true;
}

static void refill(struct timer *timer)
{
        struct pool *pool = CONTAINER_OF(timer, struct pool, refill);
        while (wants_more(pool) && add_member(pool))
                continue;
}

void pool_note_ready(struct sandbox *sandbox)
{
        refill(&sandbox->pool->refill);
}

/* No refill follows: the next create will meet the same fault, and can report it. */
void pool_note_failure(struct sandbox *sandbox)
{
        leave(sandbox);
}

static void expire(struct timer *timer)
{
        drop(CONTAINER_OF(timer, struct pool, expiry));
}

static struct pool *find(struct server *server, const struct blueprint *blueprint)
{
        struct pool *pool;
        size_t count = 0;
        TAILQ_FOREACH(pool, &server->pools, link) {
                if (is_same_blueprint(&pool->blueprint, blueprint))
                        return pool;
                count++;
        }
        if (count >= LIMIT_POOLS)
                drop(TAILQ_LAST(&server->pools, pool_list));
        return NULL;
}

bool pool_has_stock(const struct server *server, const struct blueprint *blueprint)
{
        const struct pool *pool;
        TAILQ_FOREACH(pool, &server->pools, link)
                if (is_same_blueprint(&pool->blueprint, blueprint))
                        return pool->size > 0;
        return false;
}

/* Builds may finish out of order. */
static struct sandbox *readiest(const struct pool *pool)
{
        struct sandbox *member;
        TAILQ_FOREACH(member, &pool->members, pool_link)
                if (member->state == SANDBOX_RUNNING)
                        return member;
        return TAILQ_FIRST(&pool->members);
}

struct sandbox *pool_take(struct server *server, const struct blueprint *blueprint, bool is_usual)
{
        if (server->config.pool == 0 || blueprint->preallocated)
                return NULL;

        struct pool *pool = find(server, blueprint);
        bool wanted = pool || is_usual;
        if (pool) {
                TAILQ_REMOVE(&server->pools, pool, link);
        } else {
                pool = calloc(1, sizeof(*pool));
                if (!pool)
                        return NULL;
                pool->server = server;
                pool->blueprint = *blueprint;
                layer_hold(blueprint->layers);
                TAILQ_INIT(&pool->members);
        }
        TAILQ_INSERT_HEAD(&server->pools, pool, link);
        timer_start(&pool->expiry, LIMIT_POOL_IDLE_S * USEC_PER_SEC, expire);

        struct sandbox *sandbox = TAILQ_EMPTY(&pool->members) ? NULL : leave(readiest(pool));
        server->metrics.pool_hits += sandbox != NULL;
        if (wanted && !timer_is_running(&pool->refill))
                timer_start(&pool->refill, pool->size > 0 ? REFILL_PAUSE_MS * USEC_PER_MSEC : 0, refill);
        return sandbox;
}
