/* nixlsim: a stand-in for NIXL's C interface (libnixl_capi.so), for tests where NIXL cannot be installed.
 *
 * It moves real bytes through real UCX, with one worker and one progress thread for each agent. It has no
 * thread pool, so its rates say nothing of NIXL's. It is stricter than NIXL, and refuses:
 *   - an agent with a backend and no progress thread, or with a pause in that thread;
 *   - a descriptor outside the registered memory, or of another kind of memory;
 *   - a request with no notification, or with rising indices that NIXL would merge.
 * nixlsim_journal() lists each backend's settings, and the notifications that were fetched. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

enum { OK = 0, UNDER_WAY = 1, REFUSED = -1, FAILED = -2, MOST_PEERS = 16 };

/* Complains in the form of NIXL's own log lines. */
#define REQUIRE(condition) do { if (!(condition)) { \
    fprintf(stderr, "E0101 00:00:00.000000 1 nixlsim.c:%d] not so: %s\n", __LINE__, #condition); return REFUSED; } } while (0)
#define NEW(pointer) (pointer = calloc(1, sizeof *pointer))
#define DESTRUCTOR(name) int nixl_capi_##name(void *handle) { free(handle); return OK; }

struct config { bool progress, listen; int port, sync; unsigned workers; uint64_t progress_pause, listen_pause; bool telemetry; };
struct range { uintptr_t base; size_t size; };
struct list { int memory; size_t count; struct range *ranges; struct peer *owner; };
struct card { char name[64]; int memory; struct range range; size_t key_at; char bytes[]; }; /* then the address and the key */
struct peer { struct card card; ucp_ep_h endpoint; ucp_rkey_h key; };
struct params { char text[256]; };
struct options { bool notifies; char message[128]; size_t length; };

struct agent {
  struct config config;
  struct card card;
  ucp_context_h context;
  ucp_worker_h worker;
  ucp_mem_h memory;
  pthread_t thread;
  _Atomic bool stopping;
  _Atomic int notifications;
  struct peer *peers[MOST_PEERS];
};

struct request { int writes; size_t count; struct range *local, *remote; struct peer *peer; struct options *options; void *flush; };

static char journal[4096];
static pthread_mutex_t journal_lock = PTHREAD_MUTEX_INITIALIZER;

#define NOTE(...) do { pthread_mutex_lock(&journal_lock); size_t used = strlen(journal); \
    snprintf(journal + used, sizeof journal - used, __VA_ARGS__); pthread_mutex_unlock(&journal_lock); } while (0)

/* Gives the journal, and starts a new one. */
const char *nixlsim_journal(void) {
  static char taken[sizeof journal];
  pthread_mutex_lock(&journal_lock);
  strcpy(taken, journal);
  journal[0] = 0;
  pthread_mutex_unlock(&journal_lock);
  return taken;
}

/* ---- Agents ---- */

int nixl_capi_create_configured_agent(const char *name, const struct config *config, struct agent **out) {
  NEW(*out);
  (*out)->config = *config;
  snprintf((*out)->card.name, sizeof (*out)->card.name, "%s", name);
  return OK;
}

int nixl_capi_destroy_agent(struct agent *a) {
  REQUIRE(a);
  if (a->worker) {
    a->stopping = true;
    pthread_join(a->thread, NULL);
    for (int i = 0; i < MOST_PEERS && a->peers[i]; i++) ucp_rkey_destroy(a->peers[i]->key);
    ucp_worker_destroy(a->worker);
    if (a->memory) ucp_mem_unmap(a->context, a->memory);
    ucp_cleanup(a->context);
  }
  free(a);
  return OK;
}

int nixl_capi_get_plugin_params(struct agent *a, const char *plugin, void **memories, struct params **params) {
  REQUIRE(!strcmp(plugin, "UCX"));
  *memories = NULL;
  NEW(*params);
  return OK;
}

int nixl_capi_create_params(struct params **out) { NEW(*out); return OK; }

int nixl_capi_params_add(struct params *p, const char *name, const char *value) {
  size_t used = strlen(p->text);
  snprintf(p->text + used, sizeof p->text - used, " %s=%s", name, value);
  return OK;
}

static void *progress(void *agent) {
  for (struct agent *a = agent; !a->stopping;)
    if (!ucp_worker_progress(a->worker)) sched_yield();
  return NULL;
}

static ucs_status_t on_notification(void *agent, const void *header, size_t header_size, void *data, size_t size,
                                    const ucp_am_recv_param_t *how) {
  ((struct agent *)agent)->notifications++;
  return UCS_OK;
}

int nixl_capi_create_backend(struct agent *a, const char *plugin, struct params *params, void **backend) {
  REQUIRE(!strcmp(plugin, "UCX") && a->config.progress && !a->config.progress_pause && !a->config.listen);
  ucp_params_t context = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_RMA | UCP_FEATURE_AM};
  ucp_worker_params_t worker = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE, .thread_mode = UCS_THREAD_MODE_MULTI};
  ucp_am_handler_param_t handler = {
      .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
      .cb = on_notification, .arg = a};
  ucp_config_t *options;
  REQUIRE(ucp_config_read(NULL, NULL, &options) == UCS_OK);
  ucp_config_modify(options, "RNDV_THRESH", "inf");
  REQUIRE(ucp_init(&context, options, &a->context) == UCS_OK);
  ucp_config_release(options);
  REQUIRE(ucp_worker_create(a->context, &worker, &a->worker) == UCS_OK);
  REQUIRE(ucp_worker_set_am_recv_handler(a->worker, &handler) == UCS_OK);
  REQUIRE(!pthread_create(&a->thread, NULL, progress, a));
  NOTE("%s sync=%d%s\n", a->card.name, a->config.sync, params->text);
  *backend = NULL;
  return OK;
}

/* ---- Descriptor lists ---- */

int nixl_capi_create_xfer_dlist(int memory, struct list **out) { NEW(*out); (*out)->memory = memory; return OK; }
int nixl_capi_create_reg_dlist(int memory, struct list **out) { return nixl_capi_create_xfer_dlist(memory, out); }

int nixl_capi_xfer_dlist_add_desc(struct list *l, uintptr_t base, size_t size, uint64_t device) {
  if ((l->count & (l->count - 1)) == 0) l->ranges = realloc(l->ranges, (2 * l->count + 1) * sizeof *l->ranges);
  l->ranges[l->count++] = (struct range){base, size};
  return OK;
}

int nixl_capi_reg_dlist_add_desc(struct list *l, uintptr_t base, size_t size, uint64_t device, void *label, size_t label_size) {
  return nixl_capi_xfer_dlist_add_desc(l, base, size, device);
}

int nixl_capi_destroy_xfer_dlist(struct list *l) { REQUIRE(l); free(l->ranges); free(l); return OK; }
int nixl_capi_destroy_reg_dlist(struct list *l) { return nixl_capi_destroy_xfer_dlist(l); }
int nixl_capi_release_xfer_dlist_handle(struct agent *a, struct list *l) { return nixl_capi_destroy_xfer_dlist(l); }

int nixl_capi_register_mem(struct agent *a, struct list *l, void *options) {
  REQUIRE(a->worker && !a->memory && l->count == 1);
  ucp_mem_map_params_t map = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                              .address = (void *)l->ranges[0].base, .length = l->ranges[0].size};
  ucp_mem_attr_t found = {.field_mask = UCP_MEM_ATTR_FIELD_MEM_TYPE};
  REQUIRE(ucp_mem_map(a->context, &map, &a->memory) == UCS_OK && ucp_mem_query(a->memory, &found) == UCS_OK);
  REQUIRE(l->memory == (found.mem_type == UCS_MEMORY_TYPE_CUDA));
  a->card.memory = l->memory;
  a->card.range = l->ranges[0];
  return OK;
}

static struct peer **place_of(struct agent *a, const char *name) {
  struct peer **place = a->peers;
  while (place < a->peers + MOST_PEERS - 1 && *place && strcmp((*place)->card.name, name)) place++;
  return place;
}

int nixl_capi_prep_xfer_dlist(struct agent *a, const char *owner, struct list *l, struct list **out, void *options) {
  struct peer *peer = *owner ? *place_of(a, owner) : NULL;
  REQUIRE(peer || !*owner);
  struct card *card = peer ? &peer->card : &a->card;
  REQUIRE(l->memory == card->memory);
  nixl_capi_create_xfer_dlist(l->memory, out);
  (*out)->owner = peer;
  for (struct range *r = l->ranges; r < l->ranges + l->count; r++) {
    REQUIRE(r->base >= card->range.base && r->base + r->size <= card->range.base + card->range.size);
    nixl_capi_xfer_dlist_add_desc(*out, r->base, r->size, 0);
  }
  return OK;
}

/* ---- Metadata ---- */

int nixl_capi_get_local_md(struct agent *a, struct card **out, size_t *size) {
  ucp_address_t *address;
  void *key;
  size_t key_size;
  REQUIRE(a->memory && ucp_worker_get_address(a->worker, &address, &a->card.key_at) == UCS_OK);
  REQUIRE(ucp_rkey_pack(a->context, a->memory, &key, &key_size) == UCS_OK);
  *out = malloc(*size = sizeof a->card + a->card.key_at + key_size);
  **out = a->card;
  memcpy(mempcpy((*out)->bytes, address, a->card.key_at), key, key_size);
  ucp_worker_release_address(a->worker, address);
  ucp_rkey_buffer_release(key);
  return OK;
}

static void on_error(void *argument, ucp_ep_h endpoint, ucs_status_t status) {}

int nixl_capi_load_remote_md(struct agent *a, const struct card *card, size_t size, char **name) {
  REQUIRE(size > sizeof *card && card->key_at < size - sizeof *card && strcmp(card->name, a->card.name));
  struct peer **place = place_of(a, card->name);
  if (!*place) {
    ucp_ep_params_t to = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = (void *)card->bytes, .err_mode = UCP_ERR_HANDLING_MODE_PEER, .err_handler = {on_error}};
    struct peer *peer;
    NEW(peer);
    peer->card = *card;
    REQUIRE(ucp_ep_create(a->worker, &to, &peer->endpoint) == UCS_OK);
    REQUIRE(ucp_ep_rkey_unpack(peer->endpoint, card->bytes + card->key_at, &peer->key) == UCS_OK);
    *place = peer;
  }
  *name = strdup(card->name);
  return OK;
}

/* ---- Requests ---- */

int nixl_capi_create_opt_args(struct options **out) { NEW(*out); return OK; }
int nixl_capi_opt_args_set_has_notif(struct options *o, bool notifies) { o->notifies = notifies; return OK; }

int nixl_capi_opt_args_set_notif_msg(struct options *o, const void *message, size_t length) {
  REQUIRE(length <= sizeof o->message);
  memcpy(o->message, message, o->length = length);
  return OK;
}

int nixl_capi_make_xfer_req(struct agent *a, int writes, struct list *local, const int *local_indices, size_t count,
                            struct list *remote, const int *remote_indices, size_t remote_count,
                            struct request **out, struct options *options) {
  REQUIRE(!local->owner && remote->owner && count > 0 && count == remote_count);
  REQUIRE(options && options->notifies && options->length > 0);
  struct request *r;
  NEW(r);
  *r = (struct request){writes, count, calloc(count, sizeof *r->local), calloc(count, sizeof *r->remote), remote->owner, options};
  for (size_t i = 0; i < count; i++) {
    REQUIRE((size_t)local_indices[i] < local->count && (size_t)remote_indices[i] < remote->count);
    REQUIRE(i == 0 || local_indices[i] != local_indices[i - 1] + 1);
    r->local[i] = local->ranges[local_indices[i]];
    r->remote[i] = remote->ranges[remote_indices[i]];
    REQUIRE(r->local[i].size == r->remote[i].size);
  }
  *out = r;
  return OK;
}

/* Lets an operation run on unwatched, and says whether it started. */
static bool started(ucs_status_ptr_t operation) {
  if (UCS_PTR_IS_PTR(operation)) ucp_request_free(operation);
  return !UCS_PTR_IS_ERR(operation);
}

int nixl_capi_post_xfer_req(struct agent *a, struct request *r, struct options *options) {
  ucp_request_param_t registered = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH, .memh = a->memory};
  ucp_request_param_t always = {.op_attr_mask = 0};
  for (size_t i = 0; i < r->count; i++) {
    void *here = (void *)r->local[i].base;
    REQUIRE(started(r->writes ? ucp_put_nbx(r->peer->endpoint, here, r->local[i].size, r->remote[i].base, r->peer->key, &registered)
                              : ucp_get_nbx(r->peer->endpoint, here, r->local[i].size, r->remote[i].base, r->peer->key, &registered)));
  }
  void *flush = ucp_ep_flush_nbx(r->peer->endpoint, &always);
  REQUIRE(!UCS_PTR_IS_ERR(flush));
  r->flush = flush;
  return UNDER_WAY;
}

int nixl_capi_get_xfer_status(struct agent *a, struct request *r) {
  ucs_status_t status = r->flush ? ucp_request_check_status(r->flush) : UCS_OK;
  if (status != UCS_OK) return status == UCS_INPROGRESS ? UNDER_WAY : FAILED;
  ucp_request_param_t eager = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_AM_SEND_FLAG_EAGER};
  return started(ucp_am_send_nbx(r->peer->endpoint, 0, NULL, 0, r->options->message, r->options->length, &eager)) ? OK : FAILED;
}

int nixl_capi_release_xfer_req(struct agent *a, struct request *r) {
  if (r->flush) ucp_request_free(r->flush);
  free(r->local);
  free(r->remote);
  return OK;
}

int nixl_capi_create_notif_map(void **out) { *out = malloc(1); return OK; }
int nixl_capi_notif_map_clear(void *map) { return OK; }

int nixl_capi_get_notifs(struct agent *a, void *map, void *options) {
  if (__atomic_exchange_n(&a->notifications, 0, __ATOMIC_SEQ_CST)) NOTE("%s was notified\n", a->card.name);
  return OK;
}

DESTRUCTOR(destroy_mem_list)
DESTRUCTOR(destroy_params)
DESTRUCTOR(destroy_backend)
DESTRUCTOR(destroy_opt_args)
DESTRUCTOR(destroy_notif_map)
DESTRUCTOR(destroy_xfer_req)
