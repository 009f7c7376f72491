"""Programs for a real GPU. Each prints lines of JSON.

workload.py probe FRAMEWORK GIB...   asks for each size in turn, and frees it
workload.py hold GIB NAME            holds so much, and makes the file NAME, until NAME.end
workload.py train STEPS NAME [FORKS] makes NAME half way, and trains on once there is NAME.on
workload.py serve SEED               a language model behind /v1/chat/completions
"""

import hashlib
import http.server
import json
import os
import sys
import time
from pathlib import Path

GIB = 1 << 30
TORCH_ALLOCATORS = {
    "torch": "",
    "torch-expandable": "expandable_segments:True",
    "torch-async": "backend:cudaMallocAsync",
}


def say(**fields):
    print(json.dumps(fields), flush=True)


def open_framework(name):
    """A function that fills so many bytes, and one that gives the size of the card."""
    if name == "cupy":
        import cupy

        return lambda n: int(cupy.ones(n // 4, "float32")[-1]), cupy.cuda.Device().mem_info[1]
    if name == "jax":
        import jax
        import jax.numpy as jnp

        limit = jax.devices()[0].memory_stats()["bytes_limit"]
        return lambda n: int(jnp.ones(n // 4, "float32").block_until_ready().size > 0), limit
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = TORCH_ALLOCATORS[name]
    import torch

    def fill(size):
        return int(torch.ones(size // 4, device="cuda")[-1])

    square = torch.ones(4096, 4096, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total = (square + 1).mean()
    graph.replay()
    assert float(total) == 2
    return fill, torch.cuda.mem_get_info()[1]


def probe(name, *sizes):
    fill, total = open_framework(name)
    outcomes = []
    for size in sizes:
        try:
            outcomes.append("granted" if fill(int(float(size) * GIB)) == 1 else "wrong")
        except Exception as error:
            text = f"{type(error).__name__} {error}".lower().replace(" ", "")
            outcomes.append("refused" if "outofmemory" in text else text)
    say(outcomes=outcomes, total=total)


def hold(size, name):
    import torch

    memory = torch.ones(int(float(size) * GIB), dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    Path(name).write_text(str(os.getpid()))
    while not Path(f"{name}.end").exists():
        memory[:GIB].mul_(1)
        torch.cuda.synchronize()
    say(last=int(memory[-1]))


def make_model(seed):
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    import torch
    from torch import nn

    torch.manual_seed(seed)
    torch.use_deterministic_algorithms(True)
    layer = nn.TransformerEncoderLayer(512, 8, 2048, dropout=0, batch_first=True)
    return nn.Sequential(
        nn.Embedding(256, 512), nn.TransformerEncoder(layer, 4), nn.Linear(512, 256)
    ).cuda()


def train(steps, name, forks=0):
    import torch

    model = make_model(1)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)
    data = torch.randint(256, (int(steps), 8, 64))
    began = time.time()
    # Its workers are forks of a process that has a context.
    for step, batch in enumerate(torch.utils.data.DataLoader(data, None, num_workers=int(forks))):
        batch = batch.cuda()
        loss = torch.nn.functional.cross_entropy(model(batch).flatten(0, 1), batch.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step == int(steps) // 2:
            Path(name).write_text(str(os.getpid()))
        while step >= int(steps) // 2 and not Path(f"{name}.on").exists():
            with torch.no_grad():
                float(model(batch).sum())
    weights = b"".join(each.detach().cpu().numpy().tobytes() for each in model.parameters())
    digest = hashlib.sha256(weights).hexdigest()
    say(digest=digest, loss=float(loss.detach()), began=began, ended=time.time())


def serve(seed):
    import torch

    model = make_model(int(seed)).eval()

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def answer(self, reply):
            body = json.dumps(reply).encode()
            self.send_response(200)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self):
            self.answer({"data": []})

        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
            tokens = list(asked["messages"][-1]["content"].encode())
            with torch.no_grad():
                for _ in range(8):
                    tokens.append(int(model(torch.tensor([tokens]).cuda())[0, -1].argmax()))
            self.answer({"tokens": tokens, "pid": os.getpid()})

        def log_message(self, *_):
            pass

    address = (os.environ["TUTTI_HOST"], int(os.environ["TUTTI_PORT"]))
    http.server.ThreadingHTTPServer(address, Handler).serve_forever()


{"probe": probe, "hold": hold, "train": train, "serve": serve}[sys.argv[1]](*sys.argv[2:])
