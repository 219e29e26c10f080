"""nixlref: one end of a KV transfer through NIXL's Python API, called as the engines call it. It shares no code with kvtune.

    nixlref.py prefill|decode SOCKET vllm|sglang host|cuda PARAMS SECONDS COUNTxBYTES...

The two ends meet on the Unix socket. PARAMS is JSON: the backend parameters of the end that posts, over the engine's own.
That end posts each whole list with two in flight, and prints a line for it: Gbit/s, and the milliseconds for which
one transfer held the posting thread. Decode checks the data.
"""
import ctypes, importlib, importlib.util, json, mmap, os, sys, time
from multiprocessing.connection import Client, Listener

import numpy as np

WINDOW, MARK_EVERY, IN_FLIGHT = 128 << 20, 1024, 2
role, socket, engine, memory, params, seconds, *shapes = sys.argv[1:]
poster = "decode" if engine == "vllm" else "prefill"
now = time.perf_counter


class Window:
    """The memory that moves. Prefill numbers one word in each KiB."""

    def __init__(self):
        self.map = mmap.mmap(-1, WINDOW, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        self.map.madvise(mmap.MADV_HUGEPAGE)
        self.marks = np.frombuffer(self.map, dtype=np.uint64)[:: MARK_EVERY // 8]
        self.marks[:] = np.arange(1, len(self.marks) + 1) if role == "prefill" else 0
        self.host = ctypes.c_void_p(self.marks.ctypes.data)
        self.base, self.kind = self.host.value, "DRAM"
        if memory == "cuda":
            self.cuda, context, self.device = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
            assert not (self.cuda.cuInit(0) or self.cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) or self.cuda.cuCtxSetCurrent(context))
            assert not self.cuda.cuMemAlloc_v2(ctypes.byref(self.device), ctypes.c_size_t(WINDOW))
            assert not self.cuda.cuMemcpyHtoD_v2(self.device, self.host, ctypes.c_size_t(WINDOW))
            self.base, self.kind = self.device.value, "VRAM"

    def check(self, reached):
        if memory == "cuda":
            assert not self.cuda.cuMemcpyDtoH_v2(self.host, self.device, ctypes.c_size_t(WINDOW))
        count = reached // MARK_EVERY
        assert count and (self.marks[:count] == np.arange(1, count + 1)).all(), "the data differs"


def open_agent(window):
    package = next(name for name in ("nixl_cu12", "nixl_cu13", "nixl") if importlib.util.find_spec(name))
    api = importlib.import_module(package + "._api")
    sync, settings = api.nixl_thread_sync_t.NIXL_THREAD_SYNC_RW, {"num_threads": 4}
    if engine == "sglang":
        sync, settings = api.nixl_thread_sync_t.NIXL_THREAD_SYNC_STRICT, {"num_threads": 8} if role == "prefill" else {}
    settings |= json.loads(params) if role == poster else {}
    agent = api.nixl_agent(role, api.nixl_agent_config(enable_prog_thread=True, backends=[], sync_mode=sync))
    agent.create_backend("UCX", {name: str(value) for name, value in settings.items()})
    agent.register_memory(agent.get_reg_descs([(window.base, WINDOW, 0, "")], window.kind))
    return agent


def measure(agent, window, peer, peer_base, count, size):
    """Prints the figures, and gives how far into the window data went."""
    blocks, posted = WINDOW // size, 0

    def prepare(name, base):
        table = np.zeros((blocks, 3), np.uint64)
        table[:, 0], table[:, 1] = base + np.arange(blocks, dtype=np.uint64) * np.uint64(size), size
        return agent.prep_xfer_dlist(name, agent.get_xfer_descs(table, window.kind))

    local, remote = prepare("NIXL_INIT_AGENT", window.base), prepare(peer, peer_base)

    def pump(in_flight, duration):
        nonlocal posted
        live, done, held, start = [], 0, 0, now()
        while live or not done or now() - start < duration:
            while len(live) < in_flight and (not (live or done) or now() - start < duration):
                ids = ((posted + np.arange(count)) % blocks).astype(np.int32)[::-1].copy()  # falling ids never merge
                posted, at = posted + count, now()
                live.append(agent.make_prepped_xfer("READ" if poster == "decode" else "WRITE", local, ids, remote, ids, notif_msg=b"request:1"))
                agent.transfer(live[-1])
                held += now() - at
            time.sleep(0.001)
            at = now()
            for handle in list(live):
                state = agent.check_xfer_state(handle)
                assert state in ("DONE", "PROC"), state
                if state == "DONE":
                    done += 1
                    live.remove(handle)
                    agent.release_xfer_handle(handle)
            held += now() - at
        return done * count * size * 8 / (now() - start) / 1e9, held / done * 1e3

    pump(1, 0)
    print("result", *pump(IN_FLIGHT, float(seconds)), flush=True)
    return min(posted, blocks) * size


window = Window()
agent = open_agent(window)
if role == poster:
    while not os.path.exists(socket):
        time.sleep(0.01)
    time.sleep(0.01)
    channel = Client(socket, "AF_UNIX")
    metadata, peer_base = channel.recv()
    peer = agent.add_remote_agent(metadata)
    reached = max(measure(agent, window, peer, peer_base, *map(int, shape.split("x"))) for shape in shapes)
    channel.send(reached)
else:
    with Listener(socket, "AF_UNIX") as listener:
        channel = listener.accept()
    channel.send((agent.get_agent_metadata(), window.base))
    while not channel.poll(0.02):
        agent.get_new_notifs()
    reached = channel.recv()
if role == "decode":
    window.check(reached)
    channel.send("checked")
else:
    channel.recv()
os._exit(0)  # closing an agent whose peer has left logs errors
