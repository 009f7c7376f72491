"""A stand-in for vLLM's publisher of KV events, on real ZeroMQ. A token is a character."""

import collections
import hashlib
import socket
import threading
import time

import msgpack
import zmq

BLOCK = 16
END = b"\xff" * 8


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"tcp://127.0.0.1:{free.getsockname()[1]}"


class Publisher:
    """An `early` one writes arrays with integer hashes, and replays without the topic."""

    def __init__(self, early=False, replay=True, keeps=10_000):
        self.early = early
        self.setting = {"address": free_address(), **({"replay": free_address()} if replay else {})}
        self.history = collections.deque(maxlen=keeps)
        self.asked = []  # where each replay began
        self.dropped_once = set()  # sequence numbers that the next replay loses
        self.sequence = 0
        self.open()

    def open(self):
        self.context = zmq.Context()
        self.context.linger = 0
        self.out = self.context.socket(zmq.XPUB)  # a PUB that can tell when someone has joined
        self.out.xpub_verbose = True
        self.out.bind(self.setting["address"])
        self.closing = threading.Event()
        self.replayer = None
        if "replay" in self.setting:
            router = self.context.socket(zmq.ROUTER)
            router.bind(self.setting["replay"])
            self.replayer = threading.Thread(target=self.serve_replays, args=(router,))
            self.replayer.start()

    def close(self):
        self.closing.set()
        if self.replayer:
            self.replayer.join()
        self.context.destroy()

    def forget(self):
        self.history.clear()
        self.sequence = 0

    def serve_replays(self, router):
        topic = [] if self.early else [b""]
        while not self.closing.is_set():
            if not router.poll(20):
                continue
            client, _, first = router.recv_multipart()
            self.asked.append(int.from_bytes(first, "big"))
            dropped, self.dropped_once = self.dropped_once, set()
            for sequence, payload in [*self.history, (END, b"")]:
                if sequence >= first and int.from_bytes(sequence, "big") not in dropped:
                    router.send_multipart([client, b"", *topic, sequence, payload])

    def wait_for(self, joined=True):
        while True:
            assert self.out.poll(10_000), "tutti did not subscribe, or did not leave"
            if self.out.recv() == bytes([joined]):
                return

    def send_payload(self, payload, lost=False):
        sequence = self.sequence.to_bytes(8, "big")
        self.sequence += 1
        self.history.append((sequence, payload))
        if not lost:
            self.out.send_multipart([b"kv@pod@m", sequence, payload])

    def send(self, lost=False, **event):
        event = list(event.values()) if self.early else event
        self.send_payload(msgpack.packb([time.time(), [event], 0]), lost)

    def hashes(self, text, first, scope=""):
        ends = range((first + 1) * BLOCK, len(text) + 1, BLOCK)
        digests = [hashlib.sha256(f"{scope}:{text[:end]}".encode()).digest() for end in ends]
        return [int.from_bytes(d[-8:], "big") for d in digests] if self.early else digests

    def store(self, text, first=0, salt=None, lost=False):
        """Reports the blocks of the text from `first` on."""
        hashes = self.hashes(text, 0, salt or "")
        self.send(
            lost,
            type="BlockStored",
            block_hashes=hashes[first:],
            parent_block_hash=hashes[first - 1] if first else None,
            token_ids=[ord(letter) for letter in text[first * BLOCK : len(hashes) * BLOCK]],
            block_size=BLOCK,
            lora_id=None,
            medium="GPU",
            lora_name=None,
            extra_keys=[
                [salt] if salt and not block else None for block in range(first, len(hashes))
            ],
        )

    def remove(self, text, first=0, lost=False):
        self.send(lost, type="BlockRemoved", block_hashes=self.hashes(text, first), medium="GPU")

    def clear(self):
        self.send(type="AllBlocksCleared")
