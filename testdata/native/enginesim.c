/* enginesim stands in for a vLLM worker in tests of running deployments. It is started as `vllm serve MODEL --port N ...`.
 * KV moves through real UCX, under whatever UCX_ variables it has, and it serves /health and vLLM's /metrics.
 *   ENGINESIM_PREFILL  a name for the prefill workers, which makes this a decode worker that reads from each in turn
 *   ENGINESIM_PACE_MS  the time between its requests; without it, it is idle
 *   ENGINESIM_LOAD     a library to load, as an engine does its NIXL
 * It outlives a peer, as the engines do, and ends by SIGTERM. A failed read from a peer that lives ends it with 1, and wrong data with 6. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#define MUST(x)                                                                                                        \
  if ((x) != UCS_OK)                                                                                                   \
  fprintf(stderr, "EngineCore failed to start: %s\n", #x), exit(3)

enum { KV_BYTES = 16 << 20, PROMPT_TOKENS = 1500, MOST_PEERS = 64 };
static ucp_worker_h worker;
static unsigned char *kv;
static const char *port = "8000";
static int events;
static volatile double requests, seconds, failures;
static struct card {
  uint64_t kv, pid;
  char address[2048], key[512];
} card;

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + t.tv_nsec * 1e-9;
}
static void progress(void) {
  if (!ucp_worker_progress(worker) && ucp_worker_arm(worker) == UCS_OK)
    poll(&(struct pollfd){events, POLLIN}, 1, 20);
}
static void stop(int signal) { _exit(0); }

static void *serve_http(void *listener) {
  for (;;) {
    char request[2048] = "";
    int peer = accept((long)listener, 0, 0);
    if (read(peer, request, sizeof request - 1) > 0 && !strcmp(request, "card"))
      send(peer, &card, sizeof card, MSG_NOSIGNAL);
    else
      dprintf(peer,
              "HTTP/1.0 200 OK\r\n\r\nvllm:num_requests_running 0\nvllm:num_requests_waiting 0\nvllm:kv_cache_usage_perc 0.1\n"
              "vllm:request_success_total %f\nvllm:prompt_tokens_total %f\nvllm:nixl_num_failed_transfers_total %f\n"
              "vllm:nixl_xfer_time_seconds_count %f\nvllm:nixl_xfer_time_seconds_sum %f\nvllm:nixl_bytes_transferred_sum %f\n"
              "vllm:time_to_first_token_seconds_count %f\nvllm:time_to_first_token_seconds_sum %f\n",
              requests, requests * PROMPT_TOKENS, failures, requests, seconds, requests * KV_BYTES, requests, seconds);
    close(peer);
  }
}

static struct peer {
  struct card card;
  ucp_ep_h endpoint;
  ucp_rkey_h key;
} peers[MOST_PEERS];
static void on_error(void *arg, ucp_ep_h endpoint, ucs_status_t status) {}

static struct peer *meet(struct addrinfo *at) {
  struct card theirs;
  int fd = socket(AF_INET, SOCK_STREAM, 0);
  setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){0, 300000}, sizeof(struct timeval));
  int answered = !connect(fd, at->ai_addr, at->ai_addrlen) && write(fd, "card", 4) == 4 &&
                 recv(fd, &theirs, sizeof theirs, MSG_WAITALL) == sizeof theirs;
  close(fd);
  for (struct peer *p = peers; answered && p < peers + MOST_PEERS; p++) {
    if (!p->endpoint) {
      p->card = theirs;
      ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                              UCP_EP_PARAM_FIELD_ERR_HANDLER,
                                .address = (void *)p->card.address,
                                .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                                .err_handler = {on_error}};
      if (ucp_ep_create(worker, &params, &p->endpoint) || ucp_ep_rkey_unpack(p->endpoint, p->card.key, &p->key))
        return p->endpoint = 0, NULL;
    }
    if (!memcmp(&p->card, &theirs, sizeof theirs))
      return p;
  }
  return NULL;
}

static void read_from(struct peer *p, struct addrinfo *at) {
  double start = now();
  kv[0] = kv[KV_BYTES - 1] = 0;
  void *request = ucp_get_nbx(p->endpoint, kv, KV_BYTES, p->card.kv, p->key, &(ucp_request_param_t){0});
  ucs_status_t status = UCS_PTR_STATUS(request);
  if (UCS_PTR_IS_PTR(request)) {
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS && now() < start + 5)
      progress();
    ucp_request_free(request);
  }
  if (status != UCS_OK) {
    failures++;
    if (meet(at) == p)
      puts("EngineCore encountered a fatal error."), exit(1);
    return;
  }
  if (kv[0] != 'k' || kv[KV_BYTES - 1] != 'k')
    exit(6);
  seconds += now() - start, requests++;
  printf("read from %s\n", inet_ntoa(((struct sockaddr_in *)at->ai_addr)->sin_addr));
}

int main(int argc, char **argv) {
  const char *prefill = getenv("ENGINESIM_PREFILL"), *pace = getenv("ENGINESIM_PACE_MS"), *library = getenv("ENGINESIM_LOAD");
  for (int i = 1; i + 1 < argc; i++)
    if (!strcmp(argv[i], "--port"))
      port = argv[i + 1];
  setlinebuf(stdout);
  signal(SIGTERM, stop);
  signal(SIGPIPE, SIG_IGN);
  if (library && !dlopen(library, RTLD_NOW))
    return puts(dlerror()), 2;

  ucp_config_t *config;
  ucp_context_h context;
  ucp_mem_h memory;
  ucp_address_t *address;
  void *key;
  size_t size;
  memset(kv = malloc(KV_BYTES), 'k', KV_BYTES);
  MUST(ucp_config_read(0, 0, &config));
  MUST(ucp_init(&(ucp_params_t){UCP_PARAM_FIELD_FEATURES, UCP_FEATURE_RMA | UCP_FEATURE_AM | UCP_FEATURE_WAKEUP}, config, &context));
  MUST(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
  MUST(ucp_worker_get_efd(worker, &events));
  MUST(ucp_mem_map(context, &(ucp_mem_map_params_t){UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH, kv, KV_BYTES}, &memory));
  MUST(ucp_worker_get_address(worker, &address, &size));
  memcpy(card.address, address, size);
  MUST(ucp_rkey_pack(context, memory, &key, &size));
  memcpy(card.key, key, size);
  card.kv = (uint64_t)kv, card.pid = getpid();

  long listener = socket(AF_INET, SOCK_STREAM, 0);
  setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
  if (bind(listener, (void *)&(struct sockaddr_in){AF_INET, htons(atoi(port))}, sizeof(struct sockaddr_in)) || listen(listener, 64))
    return perror("listen"), 2;
  pthread_create(&(pthread_t){0}, 0, serve_http, (void *)listener);
  printf("(APIServer pid=1) INFO Engine 000: Avg prompt throughput: 0.0 tokens/s, Running: 0 reqs, Waiting: 0 reqs, GPU KV cache usage: 0.0%%\n");

  for (double next = now();; progress()) {
    struct addrinfo *found;
    if (!prefill || !pace || now() < next)
      continue;
    next = now();
    if (getaddrinfo(prefill, port, &(struct addrinfo){.ai_family = AF_INET, .ai_socktype = SOCK_STREAM}, &found)) {
      next += 0.2;
      continue;
    }
    for (struct addrinfo *at = found; at; at = at->ai_next, next += atof(pace) / 1000) {
      struct peer *p = meet(at);
      if (p)
        read_from(p, at);
    }
    freeaddrinfo(found);
  }
}
